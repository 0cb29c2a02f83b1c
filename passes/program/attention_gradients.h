#pragma once

#include <functional>

#include "absl/functional/function_ref.h"
#include "frit/ir/core/module.h"

namespace frit::passes {

// `is_taken`, but false for all attention with dropout if it is for some gradient of that. A kernel
// may drop other weights than the decomposition, so one of each would give a wrong gradient.
std::function<bool(const Op&)> KeepingDropoutAlike(const Module& module,
                                                   std::function<bool(const Op&)> is_taken);

// Decomposes each `attention_backward` that `selects` picks together with its forward op, so that
// it reads that op's weights. Decomposed alone, it would compute them a second time. Returns
// whether it changed anything.
bool DecomposeAttentionWithGradient(Module& module, absl::FunctionRef<bool(const Op&)> selects);

}  // namespace frit::passes
