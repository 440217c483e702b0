#include "limiter.hpp"

namespace rtcore {
namespace {

constexpr int kHistory = 3;           // the ticks that a third difference looks back
constexpr double kGoalShare = 0.8;    // of each limit for a moving goal; the rest catches up
constexpr double kCloseShare = 0.25;  // of one tick's allowance for stepping onto the reference

int streak(int ticks, bool continues) { return continues ? std::min(ticks + 1, kHistory) : 0; }

bool altered(const Motion& step, double wanted) {
  return std::abs(step.position - wanted) > Envelope::kRounding;
}

}  // namespace

Limiter::Limiter(std::span<const JointLimits> limits, double period_s)
    : period_s_(period_s), goals_(limits.size()), steps_(limits.size()), chase_(limits, period_s) {
  for (const JointLimits& joint : limits) joints_.push_back({joint, Envelope(joint, period_s)});
}

void Limiter::anchor(size_t joint, double position) {
  joints_[joint].reference = joints_[joint].sent = {position, 0, 0};
  chase_.resume(joint, joints_[joint].sent);
}

void Limiter::brake() {
  for (size_t j = 0; j < size(); ++j) {
    Joint& joint = joints_[j];
    joint.reference = joint.sent = joint.envelope.brake(joint.sent);
    chase_.resume(j, joint.sent);
  }
  close_ticks_ = kHistory;
}

void Limiter::propose(const Reference* references, const rt_feedback* measured) {
  bool calm = true;
  for (size_t j = 0; j < size(); ++j) {
    Joint& joint = joints_[j];
    const JointLimits& limits = joint.limits;
    const Motion next = joint.reference.moved_to(
        std::clamp(references[j].position, limits.lower, limits.upper), period_s_);
    calm &= reference_is_calm(joint, next);
    joint.reference = next;
    // A joint outside its limits must be free to come back, wherever the plan ends.
    const Interval reach = references[j].reach.including(next.position);
    joint.bounds = {std::max({limits.lower, measured[j].position - limits.lead, reach.lower}),
                    std::min({limits.upper, measured[j].position + limits.lead, reach.upper})};
  }
  calm_ticks_ = streak(calm_ticks_, calm);

  if (close_ticks_ < kHistory || !pass()) {
    aim(references, measured);
    chase();
  }
}

void Limiter::accept() {
  bool close = true;
  for (size_t j = 0; j < size(); ++j) {
    joints_[j].sent = steps_[j];
    close &= is_close(joints_[j]);
  }
  close_ticks_ = streak(close_ticks_, close);
}

bool Limiter::reference_is_calm(const Joint& joint, const Motion& next) const {
  const double jerk = (next.acceleration - joint.reference.acceleration) / period_s_;
  const double speed = std::abs(next.velocity) + std::abs(next.acceleration) * period_s_;
  return speed <= 0.99 * joint.limits.velocity &&
         std::abs(next.acceleration) <= kGoalShare * joint.limits.acceleration &&
         std::abs(jerk) <= kGoalShare * joint.limits.jerk;
}

bool Limiter::is_close(const Joint& joint) const {
  const double t = period_s_;
  const JointLimits& limits = joint.limits;
  const double allowance = t * std::min({limits.velocity, t * limits.acceleration, t * t * limits.jerk});
  return std::abs(joint.sent.position - joint.reference.position) <= kCloseShare * allowance;
}

// Steps onto the reference, if that is legal for every joint.
bool Limiter::pass() {
  for (size_t j = 0; j < size(); ++j) {
    const Joint& joint = joints_[j];
    steps_[j] = joint.envelope.step(joint.sent, joint.reference.position, joint.bounds);
    if (altered(steps_[j], joint.reference.position)) return false;
  }
  for (size_t j = 0; j < size(); ++j) chase_.resume(j, steps_[j]);
  return true;
}

// Chooses goals that can be caught. Every joint gives way by one factor, which keeps the direction.
void Limiter::aim(const Reference* references, const rt_feedback* measured) {
  double distance = 1, speed = 1;
  for (size_t j = 0; j < size(); ++j) {
    const Joint& joint = joints_[j];
    const double from = joint.sent.position, to = joint.reference.position;
    const Interval lead{measured[j].position - joint.limits.lead, measured[j].position + joint.limits.lead};
    const double allowed = lead.including(from).clamp(to);
    if (allowed != to) distance = std::min(distance, (allowed - from) / (to - from));

    // No faster than leaves room to stop, at half the braking, where the joint's way ends.
    const double trend = to == references[j].position ? references[j].trend : 0;
    const Interval& reach = references[j].reach;
    const double room = trend > 0 ? std::min(joint.limits.upper, reach.upper) - to
                                  : to - std::max(joint.limits.lower, reach.lower);
    const double stoppable = std::sqrt(joint.limits.acceleration * std::max(room, 0.0));
    goals_[j].velocity = std::clamp(trend, -stoppable, stoppable);
    const double fastest = kGoalShare * joint.limits.velocity;
    speed = std::min(speed, fastest / std::max(fastest, std::abs(goals_[j].velocity)));
  }
  for (size_t j = 0; j < size(); ++j) {
    const Joint& joint = joints_[j];
    const double gap = joint.reference.position - joint.sent.position;
    if (distance < 1) {
      goals_[j] = {joint.sent.position + distance * gap, 0, 0};
    } else if (calm_ticks_ == kHistory) {
      goals_[j] = joint.reference;
    } else {
      goals_[j] = {joint.reference.position, speed * goals_[j].velocity, 0};
    }
  }
}

void Limiter::chase() {
  const bool solved = chase_.advance(goals_);
  for (size_t j = 0; j < size(); ++j) {
    const Joint& joint = joints_[j];
    const Motion braked = joint.envelope.brake(joint.sent);
    steps_[j] = solved && !rebounds(joint, braked, chase_.position(j))
                    ? joint.envelope.step(joint.sent, chase_.position(j), joint.bounds)
                    : braked;
    if (!solved || altered(steps_[j], chase_.position(j))) chase_.resume(j, steps_[j]);
  }
}

// Braking harder than the envelope does ends in a reversal, which must wait for the reference's.
bool Limiter::rebounds(const Joint& joint, const Motion& braked, double wanted) {
  if (joint.sent.at_rest()) return false;
  const double way = std::copysign(1.0, joint.sent.velocity);
  const double along = way * joint.reference.velocity;
  const double ahead = way * (joint.reference.position - joint.sent.position) + 2 * Envelope::kRounding;
  return (along > 0 || (along == 0 && ahead > 0)) && way * (wanted - braked.position) < 0;
}

}  // namespace rtcore
