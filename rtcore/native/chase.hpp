#pragma once

#include <ruckig/ruckig.hpp>
#include <span>
#include <vector>

#include "envelope.hpp"

namespace rtcore {

// Catches up with a moving goal in least time, with all joints arriving together.
// Ruckig plans in the goal's own frame: aimed at a target with a velocity, it would back up to
// take a run at it.
class Chase {
 public:
  Chase(std::span<const JointLimits> limits, double period_s)
      : limits_(limits.begin(), limits.end()), period_s_(period_s), states_(limits.size()),
        ruckig_(limits.size()), input_(limits.size()), trajectory_(limits.size()) {
    input_.min_velocity = input_.min_acceleration = std::vector<double>(limits.size());
  }

  // Continues along the parabola through the last three targets.
  void resume(size_t joint, const Motion& sent) { states_[joint] = tangent(sent); }

  void each_memory(auto&& visit) {
    for (Motion& state : states_) state.each_memory("chase", visit);
  }

  double position(size_t joint) const { return states_[joint].position; }

  // `goals` are for the coming tick, and inside the limits. False if Ruckig finds no way.
  bool advance(std::span<const Motion> goals) {
    for (size_t j = 0; j < states_.size(); ++j) {
      const Motion goal = earlier(tangent(goals[j]));
      input_.current_position[j] = states_[j].position - goal.position;
      input_.current_velocity[j] = states_[j].velocity - goal.velocity;
      input_.current_acceleration[j] = states_[j].acceleration - goal.acceleration;
      input_.max_velocity[j] = kInside * limits_[j].velocity - goal.velocity;
      (*input_.min_velocity)[j] = -kInside * limits_[j].velocity - goal.velocity;
      input_.max_acceleration[j] = kInside * limits_[j].acceleration - goal.acceleration;
      (*input_.min_acceleration)[j] = -kInside * limits_[j].acceleration - goal.acceleration;
      input_.max_jerk[j] = kInside * limits_[j].jerk;
    }
    if (!solve(ruckig::Synchronization::Phase) && !solve(ruckig::Synchronization::None)) return false;

    trajectory_.at_time(period_s_, input_.current_position, input_.current_velocity,
                        input_.current_acceleration);
    for (size_t j = 0; j < states_.size(); ++j) {
      const Motion goal = tangent(goals[j]);
      states_[j] = {goal.position + input_.current_position[j],
                    goal.velocity + input_.current_velocity[j],
                    goal.acceleration + input_.current_acceleration[j]};
    }
    return true;
  }

 private:
  static constexpr double kInside = 0.999;  // so that rounding never makes the envelope step in

  bool solve(ruckig::Synchronization synchronization) {
    input_.synchronization = synchronization;
    return ruckig_.calculate(input_, trajectory_) == ruckig::Result::Working;
  }

  // From backward differences to derivatives.
  Motion tangent(const Motion& m) const {
    return {m.position, m.velocity + m.acceleration * period_s_ / 2, m.acceleration};
  }

  Motion earlier(const Motion& m) const {
    const double gain = m.acceleration * period_s_;
    return {m.position - (m.velocity - gain / 2) * period_s_, m.velocity - gain, m.acceleration};
  }

  std::vector<JointLimits> limits_;
  double period_s_;
  std::vector<Motion> states_;  // with true derivatives
  ruckig::Ruckig<ruckig::DynamicDOFs> ruckig_;
  ruckig::InputParameter<ruckig::DynamicDOFs> input_;
  ruckig::Trajectory<ruckig::DynamicDOFs> trajectory_;
};

}  // namespace rtcore
