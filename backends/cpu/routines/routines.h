#pragma once

#include <optional>

#include "frit/hlir/backend.h"

namespace frit::cpu {

// The precompiled kernel for a lone op that generated code cannot do (scatter, cumsum, argsort) or
// does worse (a concat of many pieces or of long runs). Nothing for any other op. It pins no size.
std::optional<hlir::BuiltKernel> FindRoutine(const Op& op, int num_threads);

}  // namespace frit::cpu
