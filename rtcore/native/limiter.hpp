#pragma once

#include <span>
#include <vector>

#include "chase.hpp"
#include "driver.h"
#include "envelope.hpp"

namespace rtcore {

// The one way to the motors, for one group of joints. A legal reference passes unchanged.
// Any other is chased, and the envelope checks each step either way.
class Limiter {
 public:
  Limiter(std::span<const JointLimits> limits, double period_s);

  size_t size() const { return joints_.size(); }
  const Motion& sent(size_t joint) const { return joints_[joint].sent; }
  const Motion& proposed(size_t joint) const { return steps_[joint]; }

  void anchor(size_t joint, double position);
  // Each array holds size() entries. A tick ends with accept(), or with brake().
  void propose(const Reference* references, const rt_feedback* measured);
  void accept();
  void brake();

  void each_memory(auto&& visit) {
    for (Joint& joint : joints_) joint.sent.each_memory("sent", visit), joint.reference.each_memory("chased", visit);
    chase_.each_memory(visit);
    visit("calm_ticks", calm_ticks_), visit("close_ticks", close_ticks_);
  }

 private:
  struct Joint {
    JointLimits limits;
    Envelope envelope;
    Motion sent{}, reference{};
    Interval bounds{};  // position limits, lead and the plan's reach together
  };

  bool reference_is_calm(const Joint& joint, const Motion& next) const;
  bool is_close(const Joint& joint) const;
  bool pass();
  void aim(const Reference* references, const rt_feedback* measured);
  void chase();
  static bool rebounds(const Joint& joint, const Motion& braked, double wanted);

  double period_s_;
  std::vector<Joint> joints_;
  std::vector<Motion> goals_, steps_;
  Chase chase_;
  int calm_ticks_ = 0;   // in a row, with the reference's own motion well inside the limits
  int close_ticks_ = 0;  // in a row, with the target all but on the reference
};

}  // namespace rtcore
