// Softmax and attention.

#include <cmath>

#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

Value Softmax(Value x, const Ints& axes) { return Call(x.module(), "softmax", {x, axes}); }

// A row of -Inf gives zeros.
Value SafeSoftmax(Value x, const Ints& axes) {
  return Call(x.module(), "softmax", {x, axes, true});
}

template <Value (*kNormalize)(Value, const Ints&)>
Value OverDim(const Op& op) {
  const Value self = op["self"].value();
  const DType dtype = DTypeOr(op, Flag(op, "half_to_float") ? DType::kF32 : self.dtype());
  const Value x = Widen(RequireFloat(Cast(self, dtype)));
  return Cast(kNormalize(x, ReducedAxes(x, op["dim"])), dtype);
}

// Heads of x that share a head of y are stacked as rows, so that y is not repeated.
Value MatmulByHead(const Op& op, Value x, Value y, bool transpose_y, double scale) {
  if (!Flag(op, "enable_gqa") || x.size(-3) == y.size(-3)) {
    return Matmul(x, y, false, transpose_y, scale);
  }
  const int64_t heads = x.size(-3);
  const int64_t shared = y.size(-3);
  Require(shared > 0 && heads % shared == 0, heads, " query heads cannot share ", shared, " heads");
  const auto with_heads = [](Value value, const Ints& heads_and_rows) {
    return Reshape(value,
                   Spliced(value.shape(), value.rank() - 3, value.rank() - 1, heads_and_rows));
  };
  const Value stacked = with_heads(x, {shared, heads / shared * x.size(-2)});
  return with_heads(Matmul(stacked, y, false, transpose_y, scale), {heads, x.size(-2)});
}

Value Attention(const Op& op) {
  const Value query = Widen(RequireFloat(op["query"].value()));
  const double scale = op["scale"].is_none() ? 1 / std::sqrt(query.size(-1)) : op["scale"].real();
  Value scores = MatmulByHead(op, query, Widen(op["key"].value()), true, scale);
  const int64_t keys = scores.rank() - 1;
  const Value mask = op["attn_mask"].value();
  if (mask) {
    scores =
        scores + (mask.dtype() == DType::kBool ? Select(mask, ScalarLike(scores, 0), -kInfinity)
                                               : Cast(mask, scores.dtype()));
  }
  if (Flag(op, "is_causal")) {
    const Value is_past = LessEqual(Positions(scores, keys), Positions(scores, keys - 1));
    scores = Select(is_past, scores, -kInfinity);
  }
  // A causal row always sees the first key.
  Value weights = mask ? SafeSoftmax(scores, {keys}) : Softmax(scores, {keys});
  if (const double p = op["dropout_p"].real(); p != 0) {
    weights = ApplyDropout(weights, DropoutMask(op, weights.shape(), p), p);
  }
  return Cast(MatmulByHead(op, weights, Widen(op["value"].value()), false, 1),
              op["query"].value().dtype());
}

const bool kRegistered = [] {
  // The default overloads are those of the aliases special_softmax and special_log_softmax.
  Define("softmax.int|softmax.default(Tensor self, int dim, DType? dtype=None)", OverDim<Softmax>,
         kPrefersF32);
  Define("log_softmax.int|log_softmax.default(Tensor self, int dim, DType? dtype=None)",
         OverDim<LogSoftmax>, kPrefersF32);
  Define("_softmax.default(Tensor self, int dim, bool half_to_float)", OverDim<Softmax>,
         kPrefersF32);
  Define("_log_softmax.default(Tensor self, int dim, bool half_to_float)", OverDim<LogSoftmax>,
         kPrefersF32);
  Define("_safe_softmax.default(Tensor self, int dim, DType? dtype=None)", OverDim<SafeSoftmax>,
         kPrefersF32);
  Define(
      "scaled_dot_product_attention.default(Tensor query, Tensor key, Tensor value, "
      "Tensor? attn_mask=None, float dropout_p=0.0, bool is_causal=False, float? scale=None, "
      "bool enable_gqa=False, int? stream=None)",
      Attention, kRandom);
  return true;
}();

}  // namespace
}  // namespace frit::aten
