#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "driver.h"
#include "guard.hpp"
#include "limiter.hpp"
#include "monitor.hpp"
#include "plan.hpp"
#include "queue.hpp"

namespace rtcore {

// What one tick saw and did.
struct Tick {
  double time_s;           // when it was due
  double late_s;           // how long after that it began
  double work_s, bus_s;    // its whole length, and the part spent reading and writing the bus
  double feedback_time_s;  // of the oldest reading
  uint32_t plan;           // 0 while braking or holding
  uint32_t unsent_frames;
  Obstacle obstacle;  // for which the guard made the group of `obstacle_joint` brake
  int32_t obstacle_joint;
  bool limited, moving;
  PerJoint<uint8_t> faults;  // bits of Fault, which but for kBlocked stay until cleared
  PerJoint<uint8_t> status, loose;
  PerJoint<double> measured, velocity, torque, temperature_c, reference, command;
};

// Feedback, timeline, tracking, limiter, guard, frames.
// One thread calls step(), any may call halt(), and one calls the rest.
class Executor {
 public:
  Executor(std::vector<rt_driver> drivers, const std::vector<JointLimits>& limits, double period_s,
           double feedback_timeout_s, const Workspace& workspace);

  void step(double now_s, double late_s = 0);

  // Plays `plan` from the next tick on. Returns the id given to it, or 0 if the queue is full.
  uint32_t commit(Plan& plan);
  // Voids every plan committed so far, and brakes. Unlike a plan, this cannot be dropped.
  void hold() { void_up_to_ = last_id_; }
  // Brakes, and plays no plan until resume(). Each new fault does the same.
  void halt() { halted_ = true; }
  void resume() { hold(), halted_ = false; }
  void clear_faults() { clearing_ = true; }

  // Calls visit(name, number&) for all that one step leaves to the next, but for the plan.
  // It is for a simulator's snapshots, and must not run beside step().
  void each_memory(auto&& visit) {
    for (Group& group : groups_) group.limiter.each_memory(visit);
    guard_.each_memory(visit);
    for (int j = 0; j < joints_; ++j) {
      monitors_[j].each_memory(visit);
      visit("reference", references_[j].position), visit("trend", references_[j].trend);
      visit("command", tick_.command[j]), visit("faults", tick_.faults[j]);
    }
    visit("time_s", tick_.time_s), visit("begun", begun_);
  }

  Queue<Tick>& ticks() { return ticks_; }
  const std::vector<rt_driver>& drivers() const { return drivers_; }
  int joints() const { return joints_; }
  double period_s() const { return period_s_; }

 private:
  struct Group {
    int first;  // of its joints
    Limiter limiter;
  };

  void read(double now_s);
  void take_up_joints();
  void check_feedback(double now_s);
  void update_guard();
  void follow_plan(double now_s);
  void accept_what_is_clear();
  void brake();
  void write(double now_s);

  const std::vector<rt_driver> drivers_;
  const int joints_;
  const double period_s_;
  Guard guard_;
  std::vector<Group> groups_;
  std::vector<Monitor> monitors_;
  Queue<Plan> plans_{4};
  Queue<Tick> ticks_{2048};
  uint32_t last_id_ = 0;
  std::atomic<uint32_t> void_up_to_ = 0;
  std::atomic<bool> halted_ = false, clearing_ = false;

  bool begun_ = false;
  Plan plan_{};
  PerJoint<rt_feedback> feedback_{};
  PerJoint<Reference> references_{};
  Tick tick_{};
};

}  // namespace rtcore
