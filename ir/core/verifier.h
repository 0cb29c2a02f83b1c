#pragma once

#include "absl/status/status.h"
#include "frit/ir/core/module.h"

namespace frit {

// Blocks may nest this deep, which bounds every recursion over them.
inline constexpr int kMaxBlockDepth = 64;

// Checks that each operand is defined earlier in its own block, that each primitive's results
// have the types that its record infers, that a group's members are adjacent, and that the
// inputs and the outputs have distinct names. A composite's types are checked when it is made and
// when it is decomposed.
absl::Status Verify(const Module& module);

}  // namespace frit
