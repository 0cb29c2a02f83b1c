#pragma once

#include "frit/backends/cpu/packed/routines.h"
#include "frit/hlir/backend.h"

namespace frit::cpu::packed {

// Whether an `attention` is in f32, with heads that are contiguous and fit the L1 cache. It records
// no guard.
bool CanAttend(const Op& attention);
hlir::BuiltKernel BuildAttention(const Op& attention, const Routines& routines, int threads);

// The same for an `attention_backward`, which must not give the gradient of its scores.
bool CanDifferentiateAttention(const Op& backward);
hlir::BuiltKernel BuildAttentionGradient(const Op& backward, const Routines& routines, int threads);

}  // namespace frit::cpu::packed
