#pragma once

#include "joints.hpp"

namespace rtcore {

constexpr int kMaxPreview = 64;

// How a plan is followed: a weighted sum of its coming ticks, the last result and the measurement.
// motion/tracking.py makes the gains of Smooth, MPC and direct. The default is direct.
struct Tracker {
  std::array<double, kMaxPreview> preview{1};  // for the plan now, one tick on, and so forth
  int ticks = 1;                               // of `preview`
  double memory = 0, feedback = 0;
};

}  // namespace rtcore
