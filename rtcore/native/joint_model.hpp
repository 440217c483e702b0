#pragma once

#include <cmath>

#include "driver.h"
#include "envelope.hpp"

namespace rtcore {

struct JointState {
  double position, velocity;
};

// Predicts a real joint from its targets: a mass on the motor's PD controller, with a slowly
// changing offset for sag, friction and load, which is estimated from the measurements.
class JointModel {
 public:
  JointModel(const JointDynamics& dynamics, double period_s)
      : dynamics_(dynamics), period_s_(period_s), momentum_s_(dynamics.inertia_s2 / period_s),
        gain_(1 / (momentum_s_ + dynamics.damping_s + period_s)), swing_s_(std::sqrt(dynamics.inertia_s2)) {}

  // Call once per tick, with the target that `feedback` responds to.
  void update_offset(const rt_feedback& feedback, const Motion& target) {
    // Low-pass filters the equation of motion's residual, without differentiating the velocity.
    const double inertial = dynamics_.inertia_s2 * feedback.velocity / kOffsetFilterS;
    const double residual = feedback.position + dynamics_.damping_s * feedback.velocity - get_setpoint(target);
    filter_state_ += (residual - inertial - filter_state_) * period_s_ / (kOffsetFilterS + period_s_);
    offset_ = filter_state_ + inertial;
  }

  // One tick, by the implicit Euler method, which is stable for any dynamics.
  JointState predict_state(const JointState& now, const Motion& target) const {
    const double velocity = gain_ * (momentum_s_ * now.velocity + get_error(now, target));
    return {now.position + velocity * period_s_, velocity};
  }

  // An upper bound on how far the joint still gets from `now` once `target` is at rest.
  double get_remaining_travel(const JointState& now, const Motion& target) const {
    return 2 * std::abs(get_error(now, target)) + get_overshoot(now);
  }

  // How far the joint's momentum would carry it without damping.
  double get_overshoot(const JointState& now) const { return swing_s_ * std::abs(now.velocity); }

  double get_rest_position(const Motion& target) const { return target.position + offset_; }

  void each_memory(auto&& visit) { visit(kMemoryName, filter_state_); }

  static constexpr const char* kMemoryName = "offset_filter";

 private:
  static constexpr double kOffsetFilterS = 0.3;

  double get_setpoint(const Motion& target) const {
    return target.position + dynamics_.feedforward_s * target.velocity;
  }
  double get_error(const JointState& now, const Motion& target) const {
    return get_setpoint(target) + offset_ - now.position;
  }

  JointDynamics dynamics_;
  double period_s_, momentum_s_, gain_, swing_s_;
  double filter_state_ = 0, offset_ = 0;
};

}  // namespace rtcore
