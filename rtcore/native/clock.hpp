#pragma once

#include <time.h>

#include <cerrno>

namespace rtcore {

// The clock of Python's time.monotonic().
inline double monotonic_s() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

inline void sleep_until(double time_s) {
  const auto whole = static_cast<time_t>(time_s);
  const timespec until{whole, static_cast<long>((time_s - static_cast<double>(whole)) * 1e9)};
  while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, nullptr) == EINTR) {}
}

}  // namespace rtcore
