#pragma once

#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include <cmath>
#include <thread>

#include "clock.hpp"
#include "executor.hpp"

namespace rtcore {

// The thread that steps an executor on the wall clock, until stopped or destroyed.
class Ticker {
 public:
  // `priority` is for SCHED_FIFO, with 0 for none. What the system refuses is left out.
  Ticker(Executor& executor, int priority, int cpu, double spin_s)
      : thread_([&executor, spin_s](std::stop_token stop) { run(executor, spin_s, stop); }) {
    const sched_param parameters{priority};
    has_priority = pthread_setschedparam(thread_.native_handle(), SCHED_FIFO, &parameters) == 0;
    // Without priority, pinning would only keep the thread from moving to a free core.
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    is_pinned = has_priority && pthread_setaffinity_np(thread_.native_handle(), sizeof cpus, &cpus) == 0;
    // The tick's memory is all touched by now; the rest of Python need not be read in.
    has_locked_memory = mlockall(MCL_CURRENT | MCL_ONFAULT) == 0;
  }

  void stop() { thread_ = {}; }

  bool has_priority, is_pinned, has_locked_memory;

 private:
  static void run(Executor& executor, double spin_s, const std::stop_token& stop) {
    pthread_setname_np(pthread_self(), "rtcore-tick");
    prctl(PR_SET_TIMERSLACK, 1);
    const double period_s = executor.period_s(), first_s = monotonic_s() + period_s / 2;
    for (double tick = 0; !stop.stop_requested();) {
      sleep_until(first_s + tick * period_s - spin_s);
      double now_s;
      while ((now_s = monotonic_s()) < first_s + tick * period_s) {}
      // Missed ticks are skipped, and frames never follow each other within half a period.
      tick = std::max(tick, std::floor((now_s - first_s) / period_s));
      const double due_s = first_s + tick * period_s;
      executor.step(due_s, now_s - due_s);
      tick = std::max(tick + 1, std::ceil((monotonic_s() - first_s) / period_s + 0.5));
    }
  }

  std::jthread thread_;
};

}  // namespace rtcore
