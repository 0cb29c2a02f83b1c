#pragma once

#include <optional>

#include "frit/ir/core/scalar_op.h"
#include "frit/ir/sizes/size.h"
#include "frit/ir/tensor/scalar.h"

namespace frit::onnx_import {

// An element of a tensor that a graph computes from sizes: a plain number, or a ratio of sizes.
struct SizeNumber {
  static SizeNumber Of(const Size& size) { return {size.hint(), size}; }

  bool is_plain() const { return numerator.is_static() && denominator.is_static(); }
  bool is_whole() const;
  // As an integer. One that is not whole is pinned, and truncated.
  Size AsSize() const;
  Scalar Pin() const;

  // Its value at the symbols' hints. That is all there is to a plain number.
  Scalar hint;
  Size numerator;
  // Positive. It is a plain power of two unless there are roundings.
  Size denominator = 1;
  // How often a float has been rounded. It then differs from the ratio, but has the same floor and
  // the same ceiling.
  int roundings = 0;
};

// Nothing stands for a number that is unknown.
using MaybeNumber = std::optional<SizeNumber>;

// How far arithmetic goes before it gives up: it may add the guards that it needs, and also pin
// what sizes cannot express.
enum Effort : uint8_t { kNoGuards, kGuards, kPins };

// What an elementwise primitive of one or two operands of `dtype` makes of them.
MaybeNumber Apply(ScalarOp op, DType dtype, DType result_dtype, const MaybeNumber& a,
                  const MaybeNumber& b, Effort effort);

}  // namespace frit::onnx_import
