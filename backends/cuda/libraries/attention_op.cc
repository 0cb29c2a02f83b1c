// The `fused_attention` composite.

#include "frit/backends/cuda/libraries/attention.h"
#include "frit/ir/error.h"

namespace frit::cuda {
namespace {

const std::string kOperandNames[] = {"query", "key", "value"};

Values Decompose(const Op& op) {
  const Attention attention = AttentionOf(op);
  Arguments arguments;
  for (const auto& [value, view, unused] : attention.operands) {
    const Value operand = view ? gemm::CopyOfView(value, *view) : value;
    Require(operand.rank() == 4, "needs operands of four axes, not ", operand.type());
    arguments.emplace_back(operand);
  }
  // It drops nothing, and so needs no stream of its own.
  arguments.insert(arguments.end(),
                   {attention.bias, 0.0, attention.is_causal, attention.scale, true, 0});
  return {SwapAxes(Call(op.module(), kAtenAttention, arguments), 1, 2)};
}

const bool kRegistered = [] {
  std::string schema = absl::StrCat(kFusedAttention,
                                    "(Tensor query, Tensor key, Tensor value, Tensor? bias=None, "
                                    "float scale=1, bool is_causal=False");
  for (const std::string& name : kOperandNames) schema += gemm::ViewParameters(name);
  return RegisterOp({.schema = schema + ")", .decompose = Decompose});
}();

}  // namespace

Attention AttentionOf(const Op& fused) {
  Attention attention{.bias = fused["bias"].value(),
                      .scale = fused["scale"].real(),
                      .is_causal = fused["is_causal"].boolean()};
  for (size_t index = 0; index < 3; ++index) {
    attention.operands[index] = gemm::ViewedOperand(fused, kOperandNames[index]);
  }
  return attention;
}

Op& Create(const Attention& attention) {
  NamedArguments arguments = {
      {"bias", attention.bias}, {"scale", attention.scale}, {"is_causal", attention.is_causal}};
  for (size_t index = 0; index < 3; ++index) {
    gemm::AppendViewedOperand(attention.operands[index], kOperandNames[index], arguments);
  }
  return attention.operands[0].value.module().CreateByName(kFusedAttention, std::move(arguments));
}

}  // namespace frit::cuda
