#pragma once

#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "driver.h"
#include "envelope.hpp"
#include "joint_model.hpp"

namespace rtcore {

using Box = std::pair<std::array<double, 3>, std::array<double, 3>>;  // lower and upper corner

struct Workspace {
  double floor;      // no part of an arm goes below this height
  double clearance;  // from an arm to a keep-out box or another arm
  std::vector<Box> keep_out;
};

enum class Obstacle : int32_t { kNone, kTable, kKeepOut, kOtherArm };

struct Intrusion {
  double depth = 0;         // summed over all spheres and obstacles, so that any way out lowers it
  double room = kInfinity;  // the least between a sphere and `obstacle`; negative inside it
  Obstacle obstacle = Obstacle::kNone;

  void add(double into, Obstacle kind) {
    depth += std::max(into, 0.0);
    if (-into < room) room = -into, obstacle = kind;
  }

  void accumulate(const Intrusion& other, double weight) {
    depth += weight * other.depth;
    if (other.room < room) room = other.room, obstacle = other.obstacle;
  }
};

// How far one braking path enters the obstacles.
struct PathIntrusions {
  Intrusion target;     // the worst of the commanded positions
  Intrusion predicted;  // of the real joints. Its depth is a mean, so that no peak masks a later one

  bool is_clear() const { return target.depth == 0 && predicted.depth == 0; }

  // The obstacle that this path enters further than `other` does, or kNone.
  Obstacle find_deeper_obstacle(const PathIntrusions& other) const {
    if (target.depth > other.target.depth + Envelope::kRounding) return target.obstacle;
    return predicted.depth > other.predicted.depth + Envelope::kRounding ? predicted.obstacle : Obstacle::kNone;
  }
};

// Checks the targets, and the real joints that follow them, against the workspace.
class Guard {
 public:
  Guard(const std::vector<rt_driver>& drivers, std::span<const JointLimits> limits, double period_s,
        Workspace workspace)
      : drivers_(drivers), sample_ticks_(static_cast<int>(std::ceil(kSampleS / period_s))),
        workspace_(std::move(workspace)) {
    for (const JointLimits& joint : limits) {
      joints_.push_back({Envelope(joint, period_s), JointModel(joint.dynamics, period_s), joint.dynamics.lever_m});
    }
    spheres_.resize(drivers.size() * RT_MAX_SPHERES);
  }

  // Call once per tick for each joint, with the target that `feedback` responds to.
  void update_measurement(size_t joint, const rt_feedback& feedback, const Motion& target) {
    measured_[joint] = {feedback.position, feedback.velocity};
    joints_[joint].model.update_offset(feedback, target);
  }

  // What happens if the joints take these steps, and then all brake.
  PathIntrusions along_braking_path(PerJoint<Motion> motions) {
    Sweep target{workspace_.floor, workspace_.clearance};
    PathIntrusions result{check_targets(target, motions), {}};
    Sweep predicted = start_prediction(target);
    PerJoint<JointState> states = measured_;
    double weight = 1;  // of the samples that remain
    bool is_moving = true;
    for (int samples_at_rest = 0; samples_at_rest < kSettleSamples; samples_at_rest += !is_moving) {
      for (int tick = 0; tick < sample_ticks_; ++tick) {
        for (size_t j = 0; j < joints_.size(); ++j) states[j] = joints_[j].model.predict_state(states[j], motions[j]);
        is_moving = brake(motions);
        if (!is_moving) continue;
        if (const Intrusion here = check_targets(target, motions); here.depth > result.target.depth) result.target = here;
      }
      double remaining_m = 0;
      for (size_t j = 0; j < joints_.size(); ++j) {
        move_joint(predicted, j, states[j].position);
        remaining_m += joints_[j].lever_m * joints_[j].model.get_remaining_travel(states[j], motions[j]);
      }
      result.predicted.accumulate(check_positions(predicted), kSampleWeight * weight);
      weight *= 1 - kSampleWeight;
      if (!is_moving && predicted.travel_m + remaining_m <= std::max(predicted.room_m, kSettledM)) break;
    }
    for (size_t j = 0; j < joints_.size(); ++j) move_joint(predicted, j, joints_[j].model.get_rest_position(motions[j]));
    result.predicted.accumulate(check_positions(predicted), weight);
    return result;
  }

  Motion braked(size_t joint, const Motion& now) const { return joints_[joint].envelope.brake(now); }

  void each_memory(auto&& visit) {
    for (Joint& joint : joints_) joint.model.each_memory(visit);
  }

 private:
  // Below 1, so that a small following error does not stop an arm that the targets' clearance allows.
  static constexpr double kPredictedClearanceRatio = 0.5;
  // JointModel ignores the coupling between joints. This fraction of each overshoot is added for it.
  static constexpr double kModelErrorRatio = 0.25;
  static constexpr double kSampleS = 0.03;      // between checks of the predicted path
  static constexpr double kSampleWeight = 0.1;  // of each, relative to all later ones, in the mean depth
  static constexpr int kSettleSamples = 14;     // the prediction ends this long after braking,
  static constexpr double kSettledM = 0.005;    // or this near its rest position

  struct Joint {
    Envelope envelope;
    JointModel model;
    double lever_m;
  };

  // Follows one path.
  struct Sweep {
    double floor, clearance;
    PerJoint<double> positions{};
    PerJoint<double> margins_m{};      // an arm's spheres grow by the sum over its joints
    double room_m = -1, travel_m = 0;  // at the last check, and since then
    double room_without_table_m = -1;
  };

  // Starts from the targets' last check, which saves another one where no obstacle is near.
  // A grasp touches the table, so the table limits only the targets.
  Sweep start_prediction(const Sweep& target) const {
    Sweep sweep{-kInfinity, kPredictedClearanceRatio * workspace_.clearance, target.positions};
    sweep.room_m = target.room_without_table_m;
    for (size_t j = 0; j < joints_.size(); ++j) {
      sweep.margins_m[j] = kModelErrorRatio * joints_[j].lever_m * joints_[j].model.get_overshoot(measured_[j]);
      sweep.room_m -= sweep.margins_m[j];
    }
    return sweep;
  }

  // One tick of it. False if all are at rest.
  bool brake(PerJoint<Motion>& motions) const {
    bool moving = false;
    for (size_t j = 0; j < joints_.size(); ++j) {
      if (motions[j].at_rest()) continue;
      motions[j] = braked(j, motions[j]);
      moving = true;
    }
    return moving;
  }

  void move_joint(Sweep& sweep, size_t joint, double position) const {
    sweep.travel_m += joints_[joint].lever_m * std::abs(position - sweep.positions[joint]);
    sweep.positions[joint] = position;
  }

  Intrusion check_targets(Sweep& sweep, const PerJoint<Motion>& motions) {
    for (size_t j = 0; j < joints_.size(); ++j) move_joint(sweep, j, motions[j].position);
    return check_positions(sweep);
  }

  Intrusion check_positions(Sweep& sweep) {
    Intrusion intrusion;
    if (sweep.travel_m <= sweep.room_m) return intrusion;  // no sphere can have reached an obstacle
    size_t first = 0, count = 0;
    for (const rt_driver& driver : drivers_) {
      const std::span others(spheres_.data(), count);
      if (driver.cover) count += driver.cover(driver.context, &sweep.positions[first], &spheres_[count]);
      const double* margins_m = sweep.margins_m.data() + first;
      const double margin_m = std::accumulate(margins_m, margins_m + driver.joints, 0.0);
      const Box bounds = get_bounds(others);
      for (size_t i = others.size(); i < count; ++i) {
        spheres_[i].radius += margin_m;
        add(spheres_[i], others, bounds, sweep, intrusion);
      }
      first += driver.joints;
    }
    sweep.room_without_table_m = intrusion.room;
    for (const rt_sphere& sphere : std::span(spheres_.data(), count)) {
      intrusion.add(sweep.floor + sphere.radius - sphere.z, Obstacle::kTable);
    }
    sweep.room_m = intrusion.room, sweep.travel_m = 0;
    return intrusion;
  }

  void add(const rt_sphere& sphere, std::span<const rt_sphere> others, const Box& bounds, const Sweep& sweep,
           Intrusion& intrusion) const {
    const double padded_radius = sphere.radius + sweep.clearance;
    for (const Box& box : workspace_.keep_out) {
      intrusion.add(padded_radius - distance(sphere, box), Obstacle::kKeepOut);
    }
    if (others.empty()) return;
    // Broad phase: no sphere of `others` is nearer than their bounding box.
    if (const double room = distance(sphere, bounds) - padded_radius; room > 0) {
      return intrusion.add(-room, Obstacle::kOtherArm);
    }
    for (const rt_sphere& other : others) {
      const double x = sphere.x - other.x, y = sphere.y - other.y, z = sphere.z - other.z;
      const double nearest = padded_radius + other.radius;
      const double worth_a_root = nearest + std::max(intrusion.room, 0.0);
      if (const double square = x * x + y * y + z * z; square < worth_a_root * worth_a_root) {
        intrusion.add(nearest - std::sqrt(square), Obstacle::kOtherArm);
      }
    }
  }

  static Box get_bounds(std::span<const rt_sphere> spheres) {
    Box bounds{{kInfinity, kInfinity, kInfinity}, {-kInfinity, -kInfinity, -kInfinity}};
    for (const rt_sphere& sphere : spheres) {
      const double centre[] = {sphere.x, sphere.y, sphere.z};
      for (int axis = 0; axis < 3; ++axis) {
        bounds.first[axis] = std::min(bounds.first[axis], centre[axis] - sphere.radius);
        bounds.second[axis] = std::max(bounds.second[axis], centre[axis] + sphere.radius);
      }
    }
    return bounds;
  }

  // Negative inside the box.
  static double distance(const rt_sphere& sphere, const Box& box) {
    const double centre[] = {sphere.x, sphere.y, sphere.z};
    double square = 0, inside = -kInfinity;
    for (int axis = 0; axis < 3; ++axis) {
      const double beyond = std::max(box.first[axis] - centre[axis], centre[axis] - box.second[axis]);
      square += std::max(beyond, 0.0) * std::max(beyond, 0.0);
      inside = std::max(inside, beyond);
    }
    return std::sqrt(square) + std::min(inside, 0.0);
  }

  std::vector<rt_driver> drivers_;
  int sample_ticks_;
  Workspace workspace_;
  std::vector<Joint> joints_;
  PerJoint<JointState> measured_{};
  std::vector<rt_sphere> spheres_;
};

}  // namespace rtcore
