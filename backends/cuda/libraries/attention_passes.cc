// Fits attention and its gradient to cuDNN, and to the matmuls around them.

#include <cmath>
#include <utility>

#include "frit/backends/gemm/attention_rules.h"
#include "frit/passes/support.h"

namespace frit::cuda {
namespace {

using frontend::Attention;

// [batch, queries, heads, width], in which the heads merge with no copy.
const Ints kHeadsInside = {0, 2, 1, 3};

Value Swapped(Value x) { return Transpose(x, kHeadsInside); }

// Whether each query sees no key, as [..., queries, 1].
Value SeesNoKey(const Attention& attention) {
  Value bias = attention.bias;
  if (attention.is_causal) {
    const Size queries = attention.SizesOf(Attention::kQuery).end()[-2];
    const Value position = Reshape(Arange(bias.module(), queries), {queries, 1});
    bias = Select(LessEqual(Arange(bias.module(), bias.dim(-1)), position), bias, -INFINITY);
  }
  return Equal(ReduceMax(bias, {-1}, kKeepDims), -INFINITY);
}

// The library gives zeros for such a query.
bool RestoreNan(Op& op, Attention attention, Rewriter& rewriter) {
  attention.masked_rows_give_zeros = true;
  const Ints out_axes = std::exchange(attention.out_axes, {});
  const Op& call = Create(attention);
  const Value result = Select(SeesNoKey(attention), NAN, call.result());
  rewriter.Replace(op, {out_axes.empty() ? result : Transpose(result, out_axes), call.result(1)});
  return true;
}

bool Fit(Op& op, Rewriter& rewriter, const passes::PassContext& context) {
  if (!frontend::IsAttentionOrGradient(op) || !passes::ChooseExternalApi(op, context)) return false;
  const bool is_backward = op.Is(frontend::kAttentionBackward);
  Attention attention = frontend::AttentionOf(op);
  if (attention.bias && !attention.masked_rows_give_zeros)
    return RestoreNan(op, attention, rewriter);
  const bool moves_heads = attention.out_axes.empty() && op.result().rank() == 4;
  // A query that sees no key has -Inf there, from which the library would make NaN and not 0.
  const bool bounds_logs = is_backward && attention.bias &&
                           !frontend::AttentionBackwardOf(op).log_sum_exp.ProducerIf(kSelect);
  if (!moves_heads && !bounds_logs) return false;

  if (moves_heads) attention.out_axes = kHeadsInside;
  const auto moved = [&](Value x) { return moves_heads ? Swapped(x) : x; };
  const auto create_backward = [&]() -> Op& {
    const auto [grad, result, log_sum_exp] = frontend::AttentionBackwardOf(op);
    const Value finite =
        bounds_logs ? Select(Equal(log_sum_exp, -INFINITY), 0, log_sum_exp) : log_sum_exp;
    return Create(attention, {moved(grad), moved(result), finite});
  };
  Values results = (is_backward ? create_backward() : Create(attention)).results();
  for (size_t index = 0; index + 1 < results.size(); ++index)
    results[index] = moved(results[index]);
  rewriter.Replace(op, results);
  return true;
}

const bool kRegistered = gemm::RegisterRule(
    "AttentionRewriter", passes::PassKind::kProgram,
    "Gives attention and its gradient the masks and the layout that suit cuDNN.", Fit);

}  // namespace
}  // namespace frit::cuda
