#pragma once

#include "frit/ir/core/module.h"
#include "frit/ir/primitives/primitives.h"

// Shared by the two fusion passes.
namespace frit::passes::fusion {

// These bound a kernel's registers, its compile time and the depth of its lowering.
inline constexpr int kMaxComputingOps = 64;
inline constexpr int kMaxOps = 320;

// A very wide concatenation is not fused, since every check on its group would take time in
// proportion to its width.
inline bool IsFusible(const Op& op) {
  return op.fusion_kind() != FusionKind::kOpaque && op.num_operands() <= kMaxOps;
}

// In a kernel these are only index arithmetic, so each user may have a copy of its own.
inline bool IsFreeToRepeat(const Op& op) {
  return op.Has(kMovesElements) || op.Is(kFillConstant) || op.Is(kArange) || op.Is(kSizeValue);
}

inline bool Reduces(const Op& op) {
  return op.fusion_kind() == FusionKind::kReduction || op.fusion_kind() == FusionKind::kContraction;
}

}  // namespace frit::passes::fusion
