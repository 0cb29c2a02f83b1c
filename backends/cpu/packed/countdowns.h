#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <new>

namespace frit::cpu::packed {

// Tells the worker that ends the last part of a result, so that it can merge the parts with no
// barrier. The counters lie in a kernel's scratch memory.
class Countdowns {
 public:
  static int64_t BytesFor(int64_t results) { return results * int64_t{sizeof(Counter)}; }

  Countdowns(std::byte* memory, int64_t parts)
      : counters_(reinterpret_cast<Counter*>(memory)), parts_(parts) {}

  void Start(int64_t results) const {
    for (int64_t result = 0; parts_ > 1 && result < results; ++result)
      new (counters_ + result) Counter{parts_};
  }

  // Counts one part. If it is the last, the others' writes are visible.
  bool IsLast(int64_t result) const { return parts_ == 1 || --counters_[result].left == 0; }

 private:
  struct alignas(64) Counter {
    std::atomic<int64_t> left;
  };

  Counter* counters_;
  int64_t parts_;
};

}  // namespace frit::cpu::packed
