#pragma once

#include "frit/backends/cpu/packed/routines.h"
#include "frit/hlir/backend.h"

namespace frit::cpu::packed {

// The side of the output tile, 2 or 4, with which Winograd's algorithm computes this convolution
// fastest. 0 if it does not apply, or would not beat the direct algorithm. It records no guard.
int WinogradTileSize(const Op& convolution);
int64_t WinogradWeightBytes(const Op& convolution, int tile_size);

// The transforms smear an infinity or a NaN over its whole tile, so a run that meets one is redone
// by the direct algorithm.
hlir::BuiltKernel BuildWinograd(const Op& convolution, int tile_size, const Routines& routines,
                                const hlir::BuildOptions& options);

}  // namespace frit::cpu::packed
