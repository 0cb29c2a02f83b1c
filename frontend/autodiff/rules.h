#pragma once

#include "frit/frontend/autodiff/autodiff.h"
#include "frit/ir/primitives/primitives.h"

// Shared by the files of gradient rules.
namespace frit::frontend {

// Whether autodiff uses a rule for this op, and so does not decompose it.
bool HasOwnGradient(const Op& op);

// The rule of every elementwise primitive.
Value ElementwiseGradient(const Op& op, Value g, int operand);

inline Value ZerosLike(Value x) { return Fill(x.module(), x.sizes(), 0, x.dtype()); }

// Zeros of length `size` along `axis`, with x's element i at `start` + i * `step`. The step is
// positive, and what would fall outside is dropped.
Value Spread(Value x, int64_t axis, Size size, Size start, int64_t step);

}  // namespace frit::frontend
