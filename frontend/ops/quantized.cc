// PyTorch's linear layers with f16 weights.
//
// Its packed object is here an f32 matrix: the rounded weights, and then the bias as one more
// column. The default passes see through that, and hand the target's GEMM the f16 weights.

#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::aten {
namespace {

constexpr double kLargestF16 = 65504;

Value Prepack(Value weight, Value bias) {
  Require(weight.dtype() == DType::kF32 && weight.rank() == 2,
          "the weight must be an f32 matrix, not ", weight);
  const Size outputs = weight.dim(0);
  Require(!bias || bias.symbolic_type() == SymbolicType{DType::kF32, {outputs}},
          "the bias must be f32[", outputs, "]");
  const Value rounded = Cast(Min(Max(weight, -kLargestF16), kLargestF16), DType::kF16);
  const Value column =
      bias ? Reshape(bias, {outputs, 1}) : Fill(weight.module(), {outputs, 1}, 0, DType::kF32);
  return Concat({Cast(rounded, DType::kF32), column}, 1);
}

Value PackedLinear(Value x, Value packed) {
  Require(packed.rank() == 2 && packed.dim(1) > 0, "W_prepack must come from linear_prepack_fp16");
  const Size inputs = packed.dim(1) - 1;
  const Value bias = Reshape(SliceAxis(packed, 1, inputs, 1), {packed.dim(0)});
  return Call(x.module(), "aten.linear.default", {x, SliceAxis(packed, 1, 0, inputs), bias});
}

bool Define(std::string_view name, std::string_view parameters, Value (*build)(const Op&)) {
  return RegisterOp({.schema = absl::StrCat("quantized.", name, ".default(", parameters, ")"),
                     .decompose = [build](const Op& op) { return Values{build(op)}; }});
}

const bool kRegistered[] = {
    Define("linear_prepack_fp16", "Tensor W, Tensor? B=None",
           [](const Op& op) { return Prepack(op["W"].value(), op["B"].value()); }),
    Define("linear_dynamic_fp16", "Tensor X, Tensor W_prepack",
           [](const Op& op) { return PackedLinear(op.operand(0), op.operand(1)); }),
    Define("linear_relu_dynamic_fp16", "Tensor X, Tensor W_prepack",
           [](const Op& op) { return Max(PackedLinear(op.operand(0), op.operand(1)), 0); }),
    Define("linear_dynamic_fp16_unpacked_weight", "Tensor X, Tensor weight, Tensor? bias=None",
           [](const Op& op) {
             return PackedLinear(op.operand(0), Prepack(op.operand(1), op["bias"].value()));
           }),
};

}  // namespace
}  // namespace frit::aten
