#pragma once

#include <vector>

#include "frit/backends/cpu/packed/routines.h"
#include "frit/backends/gemm/problem.h"
#include "frit/hlir/backend.h"

namespace frit::cpu::packed {

// Whether the problem is in f32, with `y` in f32 or f16. Any strides and activation will do.
bool CanMultiply(const gemm::Problem& problem);

// One kernel for all the problems, which `CanMultiply` and are independent. It packs a constant
// `y` now, and any other as it runs.
hlir::BuiltKernel BuildGemms(const std::vector<gemm::Problem>& problems, const Routines& routines,
                             const hlir::BuildOptions& options);

// Whether the op is an NHWC convolution in f32, of one group and by a constant weight.
bool CanConvolve(const Op& convolution);
hlir::BuiltKernel BuildConvolution(const Op& convolution, const Routines& routines,
                                   const hlir::BuildOptions& options);

}  // namespace frit::cpu::packed
