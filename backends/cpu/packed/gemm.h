#pragma once

#include <vector>

#include "frit/backends/cpu/packed/routines.h"
#include "frit/backends/gemm/problem.h"
#include "frit/hlir/backend.h"

namespace frit::cpu::packed {

// Whether the problem is in f32, with `y` in f32 or halves. Any strides and activation will do.
template <typename Problem>
bool CanMultiply(const Problem& problem) {
  const DType y = problem.y.value.dtype();
  return HasRoutines() && !problem.is_empty() && problem.out.value.dtype() == DType::kF32 &&
         (y == DType::kF32 || IsHalf(y));
}

// One kernel for all the problems, which `CanMultiply` and are independent. With `prepack` it packs
// a constant `y` now. It packs any other as it runs.
hlir::BuiltKernel BuildGemms(std::vector<gemm::Problem> problems, const Routines& routines,
                             const hlir::BuildOptions& options, bool prepack = true,
                             bool skips_zero_rows = false);

}  // namespace frit::cpu::packed
