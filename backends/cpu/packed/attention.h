#pragma once

#include "frit/backends/cpu/packed/routines.h"
#include "frit/hlir/backend.h"

namespace frit::cpu::packed {

// Whether a `tiled_attention` is in f32, with heads that are contiguous and fit the L1 cache. It
// records no guard.
bool CanAttend(const Op& attention);
hlir::BuiltKernel BuildAttention(const Op& attention, const Routines& routines, int threads);

}  // namespace frit::cpu::packed
