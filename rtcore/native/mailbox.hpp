#pragma once

#include <vector>

#include "driver.h"

namespace rtcore {

// A driver with no bus, for a robot that is stepped from Python. Its commands are in the ticks.
struct Mailbox {
  std::vector<double> positions;  // as measured; only the thread that steps may set them
  rt_driver table{this, static_cast<int>(positions.size()), read, write, nullptr};

  explicit Mailbox(std::vector<double> first) : positions(std::move(first)) {}
  Mailbox(const Mailbox&) = delete;

  static void read(void* context, double now_s, rt_feedback* feedback) {
    for (const double position : static_cast<Mailbox*>(context)->positions) {
      *feedback++ = {position, 0, 0, 0, now_s, position, 0, true, false};
    }
  }

  static int write(void*, double, const rt_target*) { return 0; }
};

}  // namespace rtcore
