#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "driver.h"
#include "joints.hpp"

namespace rtcore {

enum Fault : uint8_t { kSilent = 1, kMotorStatus = 2, kBlocked = 4 };

// Judges one joint's feedback.
class Monitor {
 public:
  Monitor(double blocked, double timeout_s) : blocked_(blocked), timeout_s_(timeout_s) {}

  // The faults that it shows now, as bits. Silence counts up to the last command, so that a
  // stall of this host is not blamed on a motor.
  uint8_t faults(const rt_feedback& feedback, double target, double commanded_s) {
    constexpr double kLagS = 0.2;       // a joint that is closing in may trail by this much time
    constexpr double kPatienceS = 0.2;  // a brush against something is no collision
    const double error = target - feedback.position;
    const double closing = std::max(0.0, error > 0 ? feedback.velocity : -feedback.velocity);
    const bool silent = commanded_s - feedback.time_s > timeout_s_;
    const bool follows = feedback.loose || std::abs(error) - kLagS * closing <= blocked_;
    // Timed by the readings themselves, so that an old one is not mistaken for a stuck joint.
    stuck_since_s_ = follows ? kInfinity : std::min(stuck_since_s_, feedback.time_s);
    const bool blocked = !silent && feedback.time_s - stuck_since_s_ > kPatienceS;
    return silent * kSilent | !feedback.healthy * kMotorStatus | blocked * kBlocked;
  }

  void each_memory(auto&& visit) { visit("stuck_since_s", stuck_since_s_); }

 private:
  double blocked_, timeout_s_;
  double stuck_since_s_ = kInfinity;
};

}  // namespace rtcore
