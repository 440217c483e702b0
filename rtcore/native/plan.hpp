#pragma once

#include <algorithm>
#include <cstdint>

#include "joints.hpp"
#include "tracker.hpp"

namespace rtcore {

constexpr int kMaxRows = 128;

// Absolute positions on a timeline: row i is meant for start_s + i * row_period_s.
struct Plan {
  uint32_t id = 0;  // counts up from 1
  double start_s = 0, row_period_s = 1;
  int length = 0;  // at least 2
  std::array<PerJoint<double>, kMaxRows> rows;
  Tracker tracker{};

  // The reference that follows `last`, one tick of `period_s` earlier.
  Reference track(int joint, double now_s, double period_s, const Reference& last, double measured) const {
    constexpr double kTrendRows = 2;
    const double row = (now_s - start_s) / row_period_s;
    double target = tracker.memory * last.position + tracker.feedback * measured;
    Interval seen{last.position, last.position};
    for (int k = 0; k < tracker.ticks; ++k) {
      const double coming = position(joint, row + k * period_s / row_period_s);
      target += tracker.preview[k] * coming;
      seen = seen.including(coming);
    }
    target = seen.clamp(target);  // gains know no limits, and would aim past a step to hurry there
    const double rise = position(joint, row + kTrendRows) - position(joint, row - kTrendRows);
    const double trend = rise / (2 * kTrendRows * row_period_s);
    return {target, trend + tracker.memory * (last.trend - trend), reach(joint, row).including(target)};
  }

 private:
  double clamped(double row) const { return std::clamp(row, 0.0, length - 1.0); }

  // A Catmull-Rom spline. Straight lines would put a jerk into smooth motion at every row.
  double position(int joint, double row) const {
    const int i = std::min(static_cast<int>(clamped(row)), length - 2);
    const double u = clamped(row) - i;
    const double from = rows[i][joint], to = rows[i + 1][joint], step = to - from;
    const double bend_in = i > 0 ? (from - rows[i - 1][joint] - step) / 2 : 0;
    const double bend_out = i + 2 < length ? (rows[i + 2][joint] - to - step) / 2 : 0;
    return from + u * step + u * (1 - u) * ((1 - u) * bend_in - u * bend_out);
  }

  Interval reach(int joint, double row) const {
    const double last = rows[length - 1][joint];
    Interval reach{last, last};
    for (int i = static_cast<int>(clamped(row)); i < length; ++i) {
      if (rows[i][joint] < last) reach.lower = -kInfinity;
      if (rows[i][joint] > last) reach.upper = kInfinity;
    }
    return reach;
  }
};

}  // namespace rtcore
