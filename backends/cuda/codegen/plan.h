#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include <limits>
#include "frit/ir/error.h"
#include "frit/ir/sizes/size.h"
#include "frit/ir/tensor/shape.h"

namespace frit::cuda {

// The widest access that one thread can make.
inline constexpr int64_t kVectorBytes = 16;

// The largest power of two, up to `most`, that the bytes are known to be a multiple of.
inline int64_t KnownAlignment(const Size& bytes, int64_t most = kVectorBytes) {
  while (!ExactQuotient(bytes, most)) most /= 2;
  return most;
}

// A place in one of a step's buffers, or in its scratch memory.
struct Pointer {
  static constexpr int kScratch = -1;
  int buffer = kScratch;
  Size offset = 0;
};

// The function takes the pointers, and then the run's state, the step's first error, `number`
// and each of `sizes`.
struct KernelLaunch {
  std::string name;
  // A whole translation unit, which starts with `Prelude()`.
  std::string source;
  // A launch of no blocks is skipped.
  Size blocks = 0;
  int64_t threads = 0;
  std::vector<Pointer> pointers;
  int64_t number = 0;
  // The symbolic sizes that the source names.
  Sizes sizes;
  // It only copies its first pointer's memory to its second, so it is skipped if they are the same.
  bool is_plain_copy = false;
};

inline void CheckBlocks(int64_t blocks) {
  if (blocks <= std::numeric_limits<int32_t>::max()) return;
  Unsupported("the kernel needs ", blocks, " blocks, which is more than CUDA can launch");
}

// What one step of an executable launches, in order.
struct KernelPlan {
  std::vector<KernelLaunch> launches;
  Size scratch_bytes = 0;

  Pointer AllocateScratch(const Size& bytes) {
    return {.offset = std::exchange(scratch_bytes, scratch_bytes + RoundUp(bytes, 256))};
  }
};

// Makes the plan for buffers with these alignments, which are in bytes and at most `kVectorBytes`.
// It may refer to the graph's symbols but not its ops, and must ask for the same scratch memory for
// any alignments.
using Planner = std::function<KernelPlan(const Ints& alignments)>;

}  // namespace frit::cuda
