// The records of the attention ops.

#include <string>

#include "frit/frontend/attention/written_out.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::frontend {
namespace {

Values Decompose(const Op& op) {
  const Attention attention = AttentionOf(op);
  // A target with no kernel for halves may have one for f32.
  if (attention.IsAllHalves()) {
    const Op& wide = Create(attention.Widened());
    return {Cast(wide.result(0), op["query"].value().dtype()), wide.result(1)};
  }
  const WrittenOutAttention written(attention);
  return {written.Result(), written.LogSumExp()};
}

// The weights come from the scores and not from the log-sum-exp, in which a large finite mask
// leaves no digits for the rest of a score.
Values DecomposeBackward(const Op& op) {
  const auto [grad, result, log_sum_exp] = AttentionBackwardOf(op);
  const Values gradients = WrittenOutAttention(AttentionOf(op)).Gradients(grad);
  Require(result.symbolic_type() == grad.symbolic_type(), "'result' must be ", grad, ", not ",
          result);
  SymbolicType by_query = gradients.back().symbolic_type();
  by_query.shape.pop_back();
  Require(log_sum_exp.symbolic_type() == by_query, "'log_sum_exp' must be ", by_query, ", not ",
          log_sum_exp);
  return gradients;
}

Values DecomposeTiled(const Op& op) { return {Create(AttentionOf(op)).result()}; }

// It was defined by ATen's op, and so takes every mask that that does.
Values DecomposeFused(const Op& op) {
  const Attention attention = AttentionOf(op);
  Arguments arguments;
  for (const ViewedOperand& operand : attention.operands) {
    const Value dense = operand.Dense();
    Require(dense.rank() == 4, "needs operands of four axes, not ", dense);
    arguments.emplace_back(dense);
  }
  // No dropout, shared heads, and a random stream that goes unused.
  arguments.insert(arguments.end(),
                   {attention.bias, 0.0, attention.is_causal, attention.scale, true, 0});
  return {
      SwapAxes(Call(op.module(), "aten.scaled_dot_product_attention.default", arguments), 1, 2)};
}

std::string Views() {
  return absl::StrCat(ViewParameters("query"), ViewParameters("key"), ViewParameters("value"));
}

bool Define(std::string_view name, std::string_view parameters, Values (*decompose)(const Op&),
            std::string_view last_parameters = "") {
  return RegisterOp({.schema = absl::StrCat(name, "(Tensor query, Tensor key, Tensor value, ",
                                            parameters, Views(), last_parameters, ")"),
                     .traits = kAttends,
                     .decompose = decompose});
}

constexpr std::string_view kDropoutParameters = ", float dropout=0, Tensor? seed=None";
constexpr std::string_view kPlainParameters =
    "Tensor? bias=None, Tensor? key_length=None, float scale=1, bool is_causal=False, "
    "bool masked_rows_give_zeros=False";

const bool kRegistered[] = {
    Define(kAttention,
           absl::StrCat(kPlainParameters,
                        ", Tensor? fill=None, bool nan_rows_give_zeros=False, "
                        "bool transposed_masks=False, int[] out_axes=[]"),
           Decompose, kDropoutParameters),
    RegisterOp({.schema = absl::StrCat(kAttentionBackward,
                                       "(Tensor grad, Tensor query, Tensor key, Tensor value, "
                                       "Tensor result, Tensor log_sum_exp, ",
                                       kPlainParameters, ", int[] out_axes=[]", Views(),
                                       kDropoutParameters, ")"),
                .decompose = DecomposeBackward}),
    Define(kTiledAttention,
           "Tensor? fill=None, Tensor? bias=None, bool is_causal=False, float scale=1, "
           "bool masked_rows_give_zeros=False, bool nan_rows_give_zeros=False, int[] out_axes=[]",
           DecomposeTiled),
    Define(kFusedAttention, "Tensor? bias=None, float scale=1, bool is_causal=False",
           DecomposeFused),
};

}  // namespace
}  // namespace frit::frontend
