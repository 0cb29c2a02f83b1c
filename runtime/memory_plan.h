#pragma once

#include "frit/runtime/plan.h"

namespace frit::runtime {

inline constexpr int64_t kArenaAlignment = 64;

struct MemoryPlan {
  // Where each temporary starts in the arena, by buffer. Other buffers' entries are zero.
  Ints offsets;
  int64_t arena_bytes = 0;
};

// Temporaries share memory only if no run needs both at once, so a step's writes never overlap its
// reads. Takes O(n log n) time.
MemoryPlan PlanMemory(const Plan& plan);

}  // namespace frit::runtime
