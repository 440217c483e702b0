#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>

#include "driver.h"
#include "joints.hpp"
#include "queue.hpp"

namespace rtcore {

// A driver whose I/O runs on another thread, which may stall at any point.
//
// Each tick offers its targets, and that thread takes the newest. Once `patience` offers lie
// untaken they are withdrawn, and the joints are loose at the last one taken until the thread is
// back. So the limiter goes on, from rest, where the robot was really left.
class Relay {
 public:
  struct Reading {
    double time_s;
    PerJoint<double> positions, velocities;
  };
  struct Offer {
    double time_s;  // of its tick
    PerJoint<double> positions;
  };
  static constexpr uint32_t kSlots = 64;  // more than any patience, and a power of two

  Relay(int joints, uint32_t patience) : table{this, joints, read, write, nullptr}, patience_(patience) {}

  // These three are for the I/O thread.
  void measure(const Reading& reading) { readings_.push(reading); }

  // Has the executor take the joints up at the last reading. Nothing is offered until it has.
  void restart() { restarting_ = true; }

  std::optional<Offer> take() {
    if (restarting_) return {};
    Count count = count_;
    do {
      if (count.taken == count.offered) return {};
    } while (!count_.compare_exchange_weak(count, {count.offered, count.offered}));
    return offers_[count.offered % kSlots];
  }

  rt_driver table;

 private:
  // One word, so that an offer is either taken or withdrawn, and both sides agree which.
  struct alignas(8) Count {
    uint32_t taken, offered;
  };
  static_assert(std::atomic<Count>::is_always_lock_free);

  static void read(void* context, double, rt_feedback* feedback) {
    Relay& relay = *static_cast<Relay*>(context);
    const Offer& taken = relay.catch_up();
    const auto& [time_s, positions, velocities] = relay.reading_;
    for (int j = 0; j < relay.table.joints; ++j) {
      feedback[j] = {positions[j], velocities[j], 0, 0, time_s, taken.positions[j], 0, true, relay.stalled_};
    }
  }

  static int write(void* context, double now_s, const rt_target* targets) {
    Relay& relay = *static_cast<Relay*>(context);
    Count count = relay.count_;
    Offer& offer = relay.offers_[(count.offered + 1) % kSlots];
    offer.time_s = now_s;
    for (int j = 0; j < relay.table.joints; ++j) offer.positions[j] = targets[j].position;
    // It fails once at most: the other thread then has nothing left to take.
    while (!relay.count_.compare_exchange_strong(count, {count.taken, count.offered + 1})) {}
    return relay.stalled_ && !relay.restarted_;
  }

  // Returns the last offer that was taken.
  const Offer& catch_up() {
    restarted_ = restarting_;  // before the readings, so that its own is among them
    while (readings_.pop(reading_)) {}
    Count count = count_;
    const uint32_t allowed = restarted_ ? 0 : stalled_ ? 1 : patience_;
    stalled_ = count.offered - count.taken >= allowed &&
               count_.compare_exchange_strong(count, {count.taken, count.taken});
    Offer& taken = offers_[count.taken % kSlots];
    if (restarted_) taken.positions = reading_.positions, restarting_ = false;
    return taken;
  }

  const uint32_t patience_;
  Queue<Reading> readings_{8};
  std::array<Offer, kSlots> offers_{};
  std::atomic<Count> count_{};
  std::atomic<bool> restarting_ = false;

  Reading reading_{};
  bool stalled_ = false, restarted_ = false;
};

}  // namespace rtcore
