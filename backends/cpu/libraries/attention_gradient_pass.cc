// Fits attention's backward op to the CPU's kernel.

#include "frit/backends/gemm/rewriting.h"
#include "frit/frontend/attention/attention.h"
#include "frit/passes/support.h"

namespace frit::cpu {
namespace {

// The kernel computes the weights again, so it reads nothing of `result`, and `grad` stands in for
// that. The forward op is then free to write its result in any order.
bool Fit(Op& op, Rewriter& rewriter, const passes::PassContext& context) {
  if (!op.Is(frontend::kAttentionBackward) || frontend::UsesGradientOfScores(op)) return false;
  frontend::Attention attention = frontend::AttentionOf(op);
  const frontend::AttentionBackward given = frontend::AttentionBackwardOf(op);
  const bool widens = attention.IsAllHalves();
  const Op* transpose = attention.out_axes.empty() ? given.grad.ProducerIf(kTranspose) : nullptr;
  const Ints axes = transpose != nullptr ? (*transpose)["axes"].ints() : Ints();
  const bool folds = !axes.empty() && axes.back() + 1 == std::ssize(axes);
  if (!widens && !folds && given.result == given.grad) return false;
  return gemm::WithNoLeftovers(op, [&] {
    if (widens) attention = attention.Widened();
    if (folds) attention.out_axes = InversePermutation(axes);
    const Value grad = Cast(folds ? transpose->operand(0) : given.grad, DType::kF32);
    if (attention.operands[0].value.dtype() != DType::kF32) return false;
    const Op& call = Create(attention, {grad, grad, given.log_sum_exp});
    if (!passes::ChooseExternalApi(call, context)) return false;
    Values results = call.results();
    for (int role = 0; role < 3; ++role) {
      results[role] = Cast(results[role], op.result(role).dtype());
      if (folds) results[role] = Transpose(results[role], axes);
    }
    rewriter.Replace(op, results);
    return true;
  });
}

const bool kRegistered = gemm::RegisterRule(
    "FitAttentionGradient", passes::PassKind::kProgram,
    "Gives attention's backward op f32 operands, and folds into it the transposes around it.", Fit);

}  // namespace
}  // namespace frit::cpu
