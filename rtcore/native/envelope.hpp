#pragma once

#include <algorithm>
#include <cmath>
#include <string>

#include "joints.hpp"

namespace rtcore {

// A stream of targets as the motor sees it: the last one, and its backward differences.
struct Motion {
  double position = 0, velocity = 0, acceleration = 0;

  Motion accelerated(double next, double period_s) const {
    const double speed = velocity + next * period_s;
    return {position + speed * period_s, speed, next};
  }
  Motion moved_to(double next, double period_s) const {
    const double speed = (next - position) / period_s;
    return {next, speed, (speed - velocity) / period_s};
  }
  void each_memory(const std::string& name, auto&& visit) {
    visit(name + ".position", position), visit(name + ".velocity", velocity);
    visit(name + ".acceleration", acceleration);
  }
  bool at_rest() const { return std::abs(velocity) < 1e-12 && std::abs(acceleration) < 1e-10; }
};

// The last word on one joint's next target. Every limit holds because, from each state that it
// lets through, braking keeps them all, and braking is always open to it.
class Envelope {
 public:
  Envelope(const JointLimits& limits, double period_s) : limits_(limits), period_s_(period_s) {}

  Motion brake(const Motion& now) const { return now.accelerated(towards(0, now), period_s_); }

  // The legal step nearest to `wanted` after which the joint can still stop inside `bounds`.
  // Bounds that cannot be kept only forbid making it worse: they never cause a jump or a pull.
  Motion step(const Motion& now, double wanted, Interval bounds) const {
    const Interval legal{towards(-limits_.velocity, now), towards(limits_.velocity, now)};
    double bold = legal.clamp(now.moved_to(wanted, period_s_).acceleration);
    const auto fits = [&](double acceleration) {
      return bounds.contains(braking_path(now.accelerated(acceleration, period_s_)));
    };
    bounds = {bounds.lower - kRounding, bounds.upper + kRounding};
    if (fits(bold)) return now.accelerated(bold, period_s_);

    const Interval unavoidable = braking_path(brake(now));
    bounds = bounds.including(unavoidable.lower).including(unavoidable.upper);
    if (fits(bold)) return now.accelerated(bold, period_s_);

    double safe = towards(0, now);
    for (int i = 0; i < kBisections; ++i) {
      const double middle = (safe + bold) / 2;
      (fits(middle) ? safe : bold) = middle;
    }
    return now.accelerated(safe, period_s_);
  }

  static constexpr double kRounding = 1e-9;

 private:
  static constexpr int kBisections = 8;

  // The acceleration that brings the velocity to `goal` soonest without passing it.
  double towards(double goal, const Motion& now) const {
    // Acceleration x, then x - 1, x - 2 ... down to 0, in units of one tick's jerk, gains
    // (n + 1)(x - n / 2) with n = floor(x). Solve that for x.
    const double unit = limits_.jerk * period_s_;
    const double gain = std::abs(goal - now.velocity) / (unit * period_s_);
    const double n = std::floor((std::sqrt(1 + 8 * gain) - 1) / 2);
    const double ideal = std::copysign((gain / (n + 1) + n / 2) * unit, goal - now.velocity);
    return std::clamp(std::clamp(ideal, now.acceleration - unit, now.acceleration + unit),
                      -limits_.acceleration, limits_.acceleration);
  }

  Interval braking_path(Motion motion) const {
    Interval path{motion.position, motion.position};
    while (!motion.at_rest()) {
      motion = brake(motion);
      path = path.including(motion.position);
    }
    return path;
  }

  JointLimits limits_;
  double period_s_;
};

}  // namespace rtcore
