#pragma once

#include "absl/functional/function_ref.h"
#include "frit/ir/core/module.h"

namespace frit::passes {

// Decomposes each `attention_backward` that `selects` picks together with its forward op, so that
// it reads that op's weights. Decomposed alone, it would compute them a second time. Returns
// whether it changed anything.
bool DecomposeAttentionWithGradient(Module& module, absl::FunctionRef<bool(const Op&)> selects);

}  // namespace frit::passes
