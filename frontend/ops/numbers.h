#pragma once

#include <string_view>

#include "frit/ir/core/module.h"

// ATen's checked conversions. A number that is a plain operand wraps, but one that a kernel stores
// or clamps to, such as a fill, a bound or `alpha`, must fit the dtype.
namespace frit::aten {

// Refuses the op's `parameter` if it is a number outside the range of `dtype`. It pins nothing.
void CheckWithin(const Op& op, std::string_view parameter, DType dtype);

// The number, once it is checked so. It pins.
Scalar NumberWithin(const Op& op, std::string_view parameter, DType dtype);

// x times the number, which must be within the range of `dtype`.
Value ScaledWithin(Value x, const Op& op, std::string_view parameter, DType dtype);

// A tensor that is full of the number. A lone f16 or bf16 element overflows to an infinity.
Value FillWithin(const Op& op, std::string_view parameter, DType dtype, const Sizes& shape);

// Likewise with no check.
Value FillWith(Module& module, const Argument& number, DType dtype, const Sizes& shape);

// The argument as a tensor of `dtype`. It is a number, or a rank-0 tensor that ATen treats as one,
// whose range is then checked at run time.
Value ElementWithin(const Op& op, std::string_view parameter, DType dtype);

}  // namespace frit::aten
