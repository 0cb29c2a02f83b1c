#pragma once

#include <string_view>

#include "frit/ir/core/module.h"

namespace frit::xpu {

// Turns each f32 `matmul` or `conv2d`, as `primitive` says, that has a constant weight into the
// device's op. The biases, batch norms and scales after it fold into its weight and bias.
// Composites are looked into. Returns whether anything changed.
bool QuantiseProducts(Module& module, std::string_view primitive, DType weight_dtype);

// Whether the op's result has exactly its operand's elements, in any order or repeated.
bool OnlyRearranges(const Op& op);

}  // namespace frit::xpu
