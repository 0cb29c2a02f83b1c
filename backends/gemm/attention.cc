#include "frit/backends/gemm/attention.h"

#include <cmath>

#include "frit/ir/error.h"

namespace frit::gemm {
namespace {

const std::string kFactorNames[] = {"query", "key", "value"};

Values Decompose(const Op& op) {
  const Attention attention = AttentionOf(op);
  Values factors;
  for (const auto& [value, view, unused] : attention.factors) {
    factors.push_back(view ? CopyOfView(value, *view) : value);
  }
  Value scores = Matmul(factors[0], factors[1], false, true, attention.scale);
  const int64_t rank = scores.rank();
  for (Value factor : factors) {
    Require(factor.rank() == rank && std::equal(factor.shape().begin(), factor.shape().end() - 2,
                                                scores.shape().begin()),
            "the query, the key and the value need the same batch axes");
  }
  const auto by_query = [&](Value mask) {
    Shape shape = scores.shape();
    std::swap(shape[rank - 2], shape[rank - 1]);
    return SwapAxes(BroadcastTo(mask, shape), rank - 2, rank - 1);
  };
  if (attention.fill) {
    const Value fill = by_query(attention.fill);
    scores = Select(Equal(fill, 0), scores, fill);
  }
  if (attention.is_causal) {
    Require(!attention.fill, "takes `fill` or `is_causal`, not both");
    const Value query = Reshape(Arange(op.module(), scores.size(-2)), {scores.size(-2), 1});
    scores = Select(LessEqual(Arange(op.module(), scores.size(-1)), query), scores, -INFINITY);
  }
  if (attention.bias) scores = scores + by_query(attention.bias);
  Value weights =
      Call(op.module(), "softmax", {scores, Ints{rank - 1}, attention.masked_rows_give_zeros});
  if (attention.nan_rows_give_zeros) weights = Select(Equal(weights, weights), weights, 0);
  const Value result = Matmul(weights, factors[2]);
  for (int64_t axis : attention.out_axes) Require(axis >= 0, "out_axes cannot be negative");
  return {attention.out_axes.empty() ? result : Transpose(result, attention.out_axes)};
}

const bool kRegistered = [] {
  std::string schema =
      absl::StrCat(kTiledAttention,
                   "(Tensor query, Tensor key, Tensor value, Tensor? fill=None, Tensor? bias=None, "
                   "bool is_causal=False, float scale=1, bool masked_rows_give_zeros=False, bool "
                   "nan_rows_give_zeros=False, "
                   "int[] out_axes=[]");
  for (const std::string& name : kFactorNames) absl::StrAppend(&schema, ViewParameters(name));
  return RegisterOp({.schema = schema + ")", .decompose = Decompose});
}();

}  // namespace

Attention AttentionOf(const Op& op) {
  Attention attention{.fill = op["fill"].value(),
                      .bias = op["bias"].value(),
                      .is_causal = op["is_causal"].boolean(),
                      .scale = op["scale"].real(),
                      .masked_rows_give_zeros = op["masked_rows_give_zeros"].boolean(),
                      .nan_rows_give_zeros = op["nan_rows_give_zeros"].boolean(),
                      .out_axes = op["out_axes"].ints()};
  for (size_t index = 0; index < attention.factors.size(); ++index) {
    attention.factors[index] = ViewedOperand(op, kFactorNames[index]);
  }
  return attention;
}

Op& Create(const Attention& attention) {
  NamedArguments arguments = {{"fill", attention.fill},
                              {"bias", attention.bias},
                              {"is_causal", attention.is_causal},
                              {"scale", attention.scale},
                              {"masked_rows_give_zeros", attention.masked_rows_give_zeros},
                              {"nan_rows_give_zeros", attention.nan_rows_give_zeros},
                              {"out_axes", attention.out_axes}};
  for (size_t index = 0; index < attention.factors.size(); ++index) {
    AppendViewedOperand(attention.factors[index], kFactorNames[index], arguments);
  }
  return attention.factors[0].value.module().CreateByName(kTiledAttention, std::move(arguments));
}

}  // namespace frit::gemm
