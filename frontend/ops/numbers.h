#pragma once

#include <string_view>

#include "frit/ir/core/module.h"

// ATen's checked conversions. A number that is an operand of arithmetic wraps, but one that a
// kernel stores or compares with, such as a fill, a bound or `alpha`, must fit.
namespace frit::aten {

// The op's number `parameter`, once it is known to be within the range of `dtype`.
Scalar NumberWithin(const Op& op, std::string_view parameter, DType dtype);

// Likewise for a number that fills `shape`. A lone f16 or bf16 element overflows to an infinity.
Scalar FillWithin(const Op& op, std::string_view parameter, DType dtype, const Shape& shape);

// A number, or a rank-0 tensor that ATen reads as one and so is checked by the run, as `dtype`.
Value ElementWithin(const Op& op, std::string_view parameter, DType dtype);

}  // namespace frit::aten
