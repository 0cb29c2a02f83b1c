#pragma once

#include <string_view>

#include "frit/ir/core/module.h"

// ATen's checked conversions. A number that is a plain operand wraps, but one that a kernel stores
// or clamps to, such as a fill, a bound or `alpha`, must fit the dtype.
namespace frit::aten {

// The op's number `parameter`, once it is known to be within the range of `dtype`.
Scalar NumberWithin(const Op& op, std::string_view parameter, DType dtype);

// Likewise for a number that fills `shape`. A lone f16 or bf16 element overflows to an infinity.
Scalar FillWithin(const Op& op, std::string_view parameter, DType dtype, const Shape& shape);

// The argument as a tensor of `dtype`. It is a number, or a rank-0 tensor that ATen treats as one,
// whose range is then checked at run time.
Value ElementWithin(const Op& op, std::string_view parameter, DType dtype);

}  // namespace frit::aten
