#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "frit/ir/tensor/shape.h"

namespace frit::cuda {

// The widest access that one thread can make.
inline constexpr int64_t kVectorBytes = 16;

// A place in one of a step's buffers, or in its scratch memory.
struct Pointer {
  static constexpr int kScratch = -1;
  int buffer = kScratch;
  int64_t offset = 0;
};

// The function takes the pointers, and then the run's state, the step's first error and `number`.
struct KernelLaunch {
  std::string name;
  // A whole translation unit, which starts with `Prelude()`.
  std::string source;
  int64_t blocks = 0;
  int64_t threads = 0;
  std::vector<Pointer> pointers;
  int64_t number = 0;
  // It only copies its first pointer's memory to its second, so it is skipped if they are the same.
  bool is_plain_copy = false;
};

// What one step of an executable launches, in order.
struct KernelPlan {
  std::vector<KernelLaunch> launches;
  int64_t scratch_bytes = 0;

  Pointer AllocateScratch(int64_t bytes) {
    return {.offset = std::exchange(scratch_bytes, scratch_bytes + RoundUp(bytes, 256))};
  }
};

// Makes the plan for buffers with these alignments, which are in bytes and at most `kVectorBytes`.
// It must not refer to the graph, and must ask for the same scratch memory for any alignments.
using Planner = std::function<KernelPlan(const Ints& alignments)>;

}  // namespace frit::cuda
