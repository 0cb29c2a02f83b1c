// The passes that make `fused_attention`.

#include <algorithm>
#include <cmath>

#include "frit/backends/cuda/libraries/attention.h"
#include "frit/backends/gemm/rewriting.h"
#include "frit/passes/support.h"

namespace frit::cuda {
namespace {

Value BiasFor(Value mask, Value query, int64_t keys) {
  const Shape shape = BroadcastShapes(mask.shape(), {1, 1, query.size(2), keys});
  if (mask.dtype() == DType::kBool) mask = Select(mask, ScalarLike(query, 0), -INFINITY);
  return BroadcastTo(mask, shape);
}

bool FuseAttention(Op& op, Rewriter& rewriter, const passes::PassContext& context) {
  if (!op.Is(kAtenAttention) || op["dropout_p"].real() != 0) return false;
  if (passes::IsDenied(op, context) ||
      std::ranges::count(context.custom_call_deny_ops, kFusedAttention) > 0) {
    return false;
  }
  const Value query = op["query"].value();
  const Value key = op["key"].value();
  const Value mask = op["attn_mask"].value();
  Attention attention{.operands = {{{query}, {key}, {op["value"].value()}}},
                      .is_causal = op["is_causal"].boolean()};
  if (!CudnnTakes(attention) ||
      op.result().shape() !=
          Shape{query.size(0), query.size(1), query.size(2), op["value"].value().size(3)}) {
    return false;
  }
  if (mask && mask.dtype() != DType::kBool && mask.dtype() != query.dtype()) return false;
  attention.scale = op["scale"].is_none() ? 1 / std::sqrt(query.size(3)) : op["scale"].real();
  if (mask) attention.bias = BiasFor(gemm::Unbroadcast(mask), query, key.size(2));
  rewriter.Replace(op, SwapAxes(Create(attention).result(), 1, 2));
  return true;
}

bool FoldViews(Op& op, Rewriter& rewriter, const passes::PassContext& context) {
  if (!op.Is(kFusedAttention)) return false;
  for (size_t index = 0; index < 3; ++index) {
    Attention attention = AttentionOf(op);
    if (gemm::FoldViews(attention.operands[index]) &&
        gemm::ReplaceIfAccepted(op, Create(attention), rewriter, context)) {
      return true;
    }
  }
  return false;
}

const bool kRegistered =
    gemm::RegisterRule("AttentionRewriter", passes::PassKind::kProgram,
                       "Turns f16 and bf16 attention into one call of cuDNN.", FuseAttention) &&
    gemm::RegisterRule("AttentionViewFolding", passes::PassKind::kGraph,
                       "Lets fused attention read slices and transposes in place.", FoldViews);

}  // namespace
}  // namespace frit::cuda
