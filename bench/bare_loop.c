/* The machine's floor: wakes at a rate, does nothing, and prints when it woke.
 * Usage: bare_loop TICKS PRIORITY SPIN_US RATE_HZ */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>

static long long now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  const int ticks = atoi(argv[1]);
  const struct sched_param priority = {atoi(argv[2])};
  long long* woke = calloc(ticks, sizeof *woke);
  sched_setscheduler(0, SCHED_FIFO, &priority); /* where refused, as the executor's is */
  prctl(PR_SET_TIMERSLACK, 1);
  long long due = now_ns();
  for (int i = 0; i < ticks; ++i) {
    due += 1000000000 / atoi(argv[4]);
    const long long wake = due - 1000LL * atoi(argv[3]);
    const struct timespec until = {wake / 1000000000, wake % 1000000000};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
    while ((woke[i] = now_ns()) < due) {}
  }
  for (int i = 0; i < ticks; ++i) printf("%.9f\n", woke[i] * 1e-9);
  return 0;
}
