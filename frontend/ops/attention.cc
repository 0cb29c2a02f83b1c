// ATen's attention ops, in terms of Frit's.

#include "frit/frontend/attention/attention.h"

#include <algorithm>
#include <cmath>

#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

using frontend::Attention;

// Broadcasts the query, the key and the value to the batch axes that they and the mask have
// together. The key and the value keep their own numbers of heads. Unless `shares_heads`, that is 1
// or all.
void Align(Values& operands, Value mask, bool shares_heads) {
  Sizes batch;
  for (size_t role = 0; role < operands.size(); ++role) {
    const Value x = operands[role];
    Require(x.rank() >= (shares_heads ? 3 : 2), "an operand has too few axes: ", x);
    Sizes own = Spliced(x.sizes(), x.rank() - 2, x.rank(), {});
    if (shares_heads && role != Attention::kQuery) own.back() = 1;
    batch = BroadcastShapes(batch, own);
  }
  if (mask && mask.rank() > 2) {
    batch = BroadcastShapes(batch, Spliced(mask.sizes(), mask.rank() - 2, mask.rank(), {}));
  }
  for (size_t role = 0; role < operands.size(); ++role) {
    Value& x = operands[role];
    Sizes own = batch;
    if (role != Attention::kQuery && !own.empty()) own.back() = x.rank() > 2 ? x.dim(-3) : 1;
    Sizes rows = {x.dim(-2)};
    if (role == Attention::kQuery && mask && mask.rank() >= 2)
      rows = BroadcastShapes(rows, {mask.dim(-2)});
    x = BroadcastTo(x, Joined(own, {rows[0], x.dim(-1)}));
  }
}

Attention Translate(const Op& op, bool shares_heads) {
  Values operands = {RequireFloat(op["query"].value()), op["key"].value(), op["value"].value()};
  const auto differs = [&](Value x) { return x.dtype() != operands[0].dtype(); };
  if (std::ranges::any_of(operands, differs))
    std::ranges::transform(operands, operands.begin(), Widen);
  const Value mask = op["attn_mask"].value();
  Align(operands, mask, shares_heads);
  const Value query = operands[Attention::kQuery];
  Attention attention{
      .operands = {{{query}, {operands[Attention::kKey]}, {operands[Attention::kValue]}}},
      .scale = op["scale"].is_none() ? 1 / std::sqrt(query.size(-1)) : op["scale"].real(),
      .is_causal = Flag(op, "is_causal"),
      // With no mask, even a causal row sees the first key.
      .masked_rows_give_zeros = static_cast<bool>(mask)};
  if (!mask) return attention;
  attention.bias = mask.dtype() == DType::kBool    ? Select(mask, ScalarLike(query, 0), -kInfinity)
                   : mask.dtype() == query.dtype() ? mask
                                                   : Cast(mask, OpMath(query.dtype()));
  if (attention.is_causal) {
    // ATen hides the future after it adds the mask, so that not even a NaN shows there.
    const Value key = Arange(op.module(), operands[Attention::kKey].dim(-2));
    const Value position = Reshape(Arange(op.module(), query.dim(-2)), {query.dim(-2), 1});
    attention.bias = Select(LessEqual(key, position), attention.bias, 0);
  }
  return attention;
}

Value ScaledDotProduct(const Op& op) {
  Attention attention = Translate(op, Flag(op, "enable_gqa"));
  attention.dropout = op["dropout_p"].real();
  if (attention.dropout != 0) {
    attention.seed =
        Call(op.module(), "aten.randint.default",
             {Scalar::Highest(DType::kI64), Sizes{}, DType::kI64, {}, {}, {}, op["stream"]});
  }
  return Cast(Create(attention).result(), op["query"].value().dtype());
}

// What `frit.transformers` exports for attention to a cache, of which only a part is in use.
Value AttendToCache(const Op& op) {
  Attention attention = Translate(op, Flag(op, "enable_gqa"));
  attention.key_length = op["key_length"].value();
  return Cast(Create(attention).result(), op["query"].value().dtype());
}

// PyTorch's own CPU kernel, which `torch.compile` traces, and its gradient.
Attention TranslateFlash(const Op& op) {
  Require(op["dropout_p"].real() == 0, "takes no dropout");
  Attention attention = Translate(op, /*shares_heads=*/true);
  attention.masked_rows_give_zeros = true;
  return attention;
}

Values Flash(const Op& op) {
  const Op& attention = Create(TranslateFlash(op));
  // A query that sees no key gets 0.
  return {attention.result(0),
          Select(Equal(attention.result(1), -kInfinity), 0, attention.result(1))};
}

Values FlashBackward(const Op& op) {
  Values gradients = Create(TranslateFlash(op), {.grad = op["grad_out"].value(),
                                                 .result = op["out"].value(),
                                                 .log_sum_exp = op["logsumexp"].value()})
                         .results();
  gradients.pop_back();
  return gradients;
}

const bool kRegistered = [] {
  Define(
      "scaled_dot_product_attention.default(Tensor query, Tensor key, Tensor value, "
      "Tensor? attn_mask=None, float dropout_p=0.0, bool is_causal=False, float? scale=None, "
      "bool enable_gqa=False, int? stream=None)",
      ScaledDotProduct, kRandom);
  Define(
      "frit.attend_to_cache.default(Tensor query, Tensor key, Tensor value, Tensor key_length, "
      "Tensor? attn_mask=None, float? scale=None, bool enable_gqa=False)",
      AttendToCache);
  Define(
      "_scaled_dot_product_flash_attention_for_cpu.default(Tensor query, Tensor key, Tensor value, "
      "float dropout_p=0.0, bool is_causal=False, Tensor? attn_mask=None, float? scale=None)",
      Flash);
  Define(
      "_scaled_dot_product_flash_attention_for_cpu_backward.default(Tensor grad_out, Tensor query, "
      "Tensor key, Tensor value, Tensor out, Tensor logsumexp, float dropout_p, bool is_causal, "
      "Tensor? attn_mask=None, float? scale=None)",
      FlashBackward);
  return true;
}();

}  // namespace
}  // namespace frit::aten
