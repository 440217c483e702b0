#include "executor.hpp"

#include <stdexcept>

#include "clock.hpp"

namespace rtcore {

Executor::Executor(std::vector<rt_driver> drivers, const std::vector<JointLimits>& limits,
                   double period_s, double feedback_timeout_s, const Workspace& workspace)
    : drivers_(std::move(drivers)), joints_(static_cast<int>(limits.size())), period_s_(period_s),
      guard_(drivers_, limits, period_s, workspace) {
  int driven = 0;
  for (const rt_driver& driver : drivers_) driven += driver.joints;
  if (driven != joints_ || joints_ > kMaxJoints) {
    throw std::invalid_argument("each driven joint needs limits, and there can be 32 at most");
  }
  for (const JointLimits& joint : limits) monitors_.emplace_back(joint.blocked, feedback_timeout_s);
  for (int first = 0, end = 0; first < joints_; first = end) {
    while (end < joints_ && limits[end].group == limits[first].group) ++end;
    groups_.push_back({first, Limiter(std::span(limits).subspan(first, end - first), period_s)});
  }
}

uint32_t Executor::commit(Plan& plan) {
  plan.id = ++last_id_;
  return plans_.push(plan) ? plan.id : 0;
}

void Executor::step(double now_s, double late_s) {
  const double began = monotonic_s();
  read(now_s);
  const double was_read = monotonic_s();

  take_up_joints();
  check_feedback(now_s);
  update_guard();
  while (plans_.pop(plan_)) {}
  const bool playing = !halted_ && plan_.id > void_up_to_;  // in this order, for resume()
  tick_.plan = playing ? plan_.id : 0;
  tick_.obstacle = Obstacle::kNone;
  playing ? follow_plan(now_s) : brake();

  const double computed = monotonic_s();
  write(now_s);
  const double ended = monotonic_s();

  tick_.time_s = now_s;
  tick_.late_s = late_s;
  tick_.work_s = ended - began;
  tick_.bus_s = (was_read - began) + (ended - computed);
  ticks_.push(tick_);
}

void Executor::read(double now_s) {
  rt_feedback* next = feedback_.data();
  for (const rt_driver& driver : drivers_) {
    driver.read(driver.context, now_s, next);
    next += driver.joints;
  }
}

void Executor::take_up_joints() {
  for (auto& [first, limiter] : groups_) {
    for (size_t i = 0, j = first; i < limiter.size(); ++i, ++j) {
      if (begun_ && !feedback_[j].loose) continue;
      tick_.command[j] = feedback_[j].target;
      limiter.anchor(i, feedback_[j].target);
      references_[j] = {feedback_[j].target, 0, {}};
    }
  }
  begun_ = true;
}

void Executor::check_feedback(double now_s) {
  if (clearing_.exchange(false)) tick_.faults = {};
  tick_.feedback_time_s = now_s;
  for (int j = 0; j < joints_; ++j) {
    const rt_feedback& joint = feedback_[j];
    tick_.measured[j] = joint.position;
    tick_.velocity[j] = joint.velocity;
    tick_.torque[j] = joint.torque;
    tick_.temperature_c[j] = joint.temperature_c;
    tick_.status[j] = static_cast<uint8_t>(joint.status);
    tick_.loose[j] = static_cast<uint8_t>(joint.loose);
    tick_.feedback_time_s = std::min(tick_.feedback_time_s, joint.time_s);
    const uint8_t faults = monitors_[j].faults(joint, tick_.command[j], tick_.time_s);
    if (faults & ~tick_.faults[j]) halt();
    tick_.faults[j] = (tick_.faults[j] & ~kBlocked) | faults;  // so that each collision halts
  }
}

void Executor::update_guard() {
  for (const auto& [first, limiter] : groups_) {
    for (size_t i = 0, j = first; i < limiter.size(); ++i, ++j) {
      guard_.update_measurement(j, feedback_[j], limiter.sent(i));
    }
  }
}

void Executor::follow_plan(double now_s) {
  for (int j = 0; j < joints_; ++j) {
    Reference& reference = references_[j];
    if (!feedback_[j].loose) reference = plan_.track(j, now_s, period_s_, reference, feedback_[j].position);
    tick_.reference[j] = reference.position;
  }
  for (auto& [first, limiter] : groups_) limiter.propose(&references_[first], &feedback_[first]);
  accept_what_is_clear();
}

// Braking is always open to all. A group takes its step only if that leaves things no worse, so
// an arm never enters an obstacle, and one that is found inside can leave.
void Executor::accept_what_is_clear() {
  PerJoint<Motion> proposed, chosen;
  for (auto& [first, limiter] : groups_) {
    for (size_t i = 0, j = first; i < limiter.size(); ++i, ++j) {
      proposed[j] = limiter.proposed(i);
      chosen[j] = guard_.braked(j, limiter.sent(i));
    }
  }
  if (guard_.along_braking_path(proposed).is_clear()) {
    for (Group& group : groups_) group.limiter.accept();
    return;
  }
  PathIntrusions allowed = guard_.along_braking_path(chosen);
  for (auto& [first, limiter] : groups_) {
    PerJoint<Motion> trial = chosen;
    std::copy_n(&proposed[first], limiter.size(), &trial[first]);
    const PathIntrusions intrusions = guard_.along_braking_path(trial);
    const Obstacle obstacle = intrusions.find_deeper_obstacle(allowed);
    if (obstacle == Obstacle::kNone) {
      limiter.accept();
      chosen = trial;
      allowed = intrusions;
    } else {
      limiter.brake();
      tick_.obstacle = obstacle;
      tick_.obstacle_joint = first;
    }
  }
}

void Executor::brake() {
  for (auto& [first, limiter] : groups_) {
    limiter.brake();
    for (size_t i = 0, j = first; i < limiter.size(); ++i, ++j) {
      tick_.reference[j] = limiter.sent(i).position;
      references_[j] = {tick_.reference[j], 0, {}};
    }
  }
}

void Executor::write(double now_s) {
  constexpr double kStill = 0.02;  // per second; a target held back by its lead creeps with noise
  PerJoint<rt_target> targets;
  tick_.moving = tick_.limited = false;
  for (const auto& [first, limiter] : groups_) {
    for (size_t i = 0, j = first; i < limiter.size(); ++i, ++j) {
      const Motion& sent = limiter.sent(i);
      targets[j] = {sent.position, sent.velocity};
      tick_.command[j] = sent.position;
      tick_.moving |= std::max(std::abs(sent.velocity), std::abs(sent.acceleration) / 10) > kStill;
      tick_.limited |= std::abs(sent.position - tick_.reference[j]) > 2 * Envelope::kRounding;
    }
  }
  const rt_target* next = targets.data();
  tick_.unsent_frames = 0;
  for (const rt_driver& driver : drivers_) {
    tick_.unsent_frames += driver.write(driver.context, now_s, next);
    next += driver.joints;
  }
}

}  // namespace rtcore
