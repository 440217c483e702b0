#pragma once

#include <atomic>
#include <cstddef>
#include <vector>

namespace rtcore {

// A bounded lock-free queue from one thread to one other. It counts what does not fit.
template <class T>
class Queue {
 public:
  explicit Queue(size_t capacity) : slots_(capacity) {}

  bool push(const T& item) {
    const size_t tail = tail_.load(std::memory_order_relaxed);
    if (tail - head_.load(std::memory_order_acquire) == slots_.size()) {
      ++dropped_;
      return false;
    }
    slots_[tail % slots_.size()] = item;
    tail_.store(tail + 1, std::memory_order_release);
    return true;
  }

  bool pop(T& item) {
    const size_t head = head_.load(std::memory_order_relaxed);
    if (head == tail_.load(std::memory_order_acquire)) return false;
    item = slots_[head % slots_.size()];
    head_.store(head + 1, std::memory_order_release);
    return true;
  }

  size_t size() const { return tail_ - head_; }
  size_t dropped() const { return dropped_; }

 private:
  static_assert(std::atomic<size_t>::is_always_lock_free);
  std::vector<T> slots_;
  std::atomic<size_t> head_ = 0, tail_ = 0, dropped_ = 0;
};

}  // namespace rtcore
