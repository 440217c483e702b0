#pragma once

#include <array>
#include <limits>

namespace rtcore {

constexpr int kMaxJoints = 32;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <class T>
using PerJoint = std::array<T, kMaxJoints>;

struct Interval {
  double lower = -kInfinity, upper = kInfinity;

  bool contains(const Interval& other) const { return lower <= other.lower && other.upper <= upper; }
  double clamp(double x) const { return x < lower ? lower : x > upper ? upper : x; }
  Interval including(double x) const { return {x < lower ? x : lower, x > upper ? x : upper}; }
};

// How a joint follows its target, and moves the arm's spheres. The defaults follow exactly.
struct JointDynamics {
  double inertia_s2 = 0, damping_s = 0;  // both divided by kp
  double feedforward_s = 0;              // the gain on the target's velocity, divided by kp
  double lever_m = 1;                    // no sphere moves further for one unit of this joint
};

// In the joint's own unit, and seconds.
struct JointLimits {
  double lower, upper;
  double velocity, acceleration, jerk;
  double lead;     // how far the target may run ahead of the measurement
  double blocked;  // a joint that stays this far from its target has hit something
  int group;       // neighbours with one number slow down together, which keeps an arm on its path
  JointDynamics dynamics{};
};

// Where the plan wants one joint.
struct Reference {
  double position;
  double trend;    // velocity over the neighbouring rows, which noise in one row hardly moves
  Interval reach;  // closed on the side where the plan ends, so that the joint stops there
};

}  // namespace rtcore
