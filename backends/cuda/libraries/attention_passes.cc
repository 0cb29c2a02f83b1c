// Gives attention the layout that cuDNN takes.

#include "frit/backends/gemm/attention_rules.h"
#include "frit/passes/support.h"

namespace frit::cuda {
namespace {

// This pass runs before Decomposer, so ATen's ops have yet to become Frit's.
bool IsAtenAttentionOnHalves(const Op& op) {
  return (op.Is("aten.scaled_dot_product_attention.default") ||
          op.Is("aten._scaled_dot_product_flash_attention_for_cpu.default")) &&
         IsHalf(op.result().dtype());
}

bool FuseAttention(Op& op, Rewriter& rewriter, const passes::PassContext& context) {
  if (IsAtenAttentionOnHalves(op) && !passes::IsDenied(op, context)) {
    rewriter.Replace(op, op.def().decompose(op));
    return true;
  }
  if (!op.Is(frontend::kAttention) || frontend::UsedLogSumExp(op)) return false;
  frontend::Attention attention = frontend::AttentionOf(op);
  if (!attention.IsPlain() || op.result().rank() != 4) return false;

  const Op* call = gemm::CreateIfTaken(op, context, [&] {
    attention.out_axes = {0, 2, 1, 3};
    if (attention.bias) {
      const Value compact = gemm::Unbroadcast(attention.bias);
      const Shape matrix = {1, 1, op.result().size(2),
                            attention.ShapeOf(frontend::Attention::kKey)[2]};
      attention.bias = BroadcastTo(compact, BroadcastShapes(compact.shape(), matrix));
    }
    return attention;
  });
  if (call == nullptr) return false;
  rewriter.Replace(op, {SwapAxes(call->result(0), 1, 2), call->result(1)});
  return true;
}

const bool kRegistered =
    gemm::RegisterRule("AttentionRewriter", passes::PassKind::kProgram,
                       "Turns f16 and bf16 attention into one call of cuDNN.", FuseAttention);

}  // namespace
}  // namespace frit::cuda
