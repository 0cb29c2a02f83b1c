#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "frit/ir/primitives/primitives.h"

// What ATen's ops do besides computing their results. Names have their aliases resolved.
namespace frit::pt2 {

// "add_" for "aten.add_.Tensor". Empty outside ATen.
std::string_view AtenSymbolOf(std::string_view op_name);

// The op that computes what an in-place op writes to its first argument. Nothing for other ops.
std::optional<std::string> FunctionalFormOf(std::string_view op_name);
// The op without `out=` that computes what an `out=` overload writes, or nothing if Frit has none.
std::optional<std::string> FunctionalFormOfOut(std::string_view op_name);

bool AlwaysReturnsViews(std::string_view op_name);
// Whether sizes and strides decide if the op returns a view.
bool MayViewOrCopy(const Op& op);
// A tensor as PyTorch has it in memory.
struct StridedShape {
  Sizes shape;
  Sizes strides;

  StridedShape hints() const { return {shape.hints(), strides.hints()}; }
};
// Whether this op's result shares its first operand's storage in PyTorch.
bool ReturnsView(const Op& op, const StridedShape& operand, const StridedShape& result);
// For an op that returns a view: whether PyTorch returns the operand itself, as the same tensor
// object.
bool ReturnsItsOperand(const Op& op, Value operand, Value result);

// Whether autocast rounds the op's operands to the lower precision.
bool IsLoweredByAutocast(std::string_view op_name);

}  // namespace frit::pt2
