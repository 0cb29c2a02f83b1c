#include <algorithm>

#include "frit/frontend/attention/attention.h"
#include "frit/frontend/autocast.h"
#include "frit/ir/primitives/views.h"
#include "frit/passes/program/attention_gradients.h"
#include "frit/passes/program/linked_backend.h"
#include "frit/passes/support.h"

namespace frit::passes {
namespace {

bool IsProduct(const Op& op) {
  return op.Is(kMatmul) || op.Is(kConv2d) ||
         (op.Has(kIsConvolutionGradient) && !op.is_custom_call());
}

// Bf16 gains nothing on an outer product, which is how rotary embeddings multiply their positions,
// nor on an image's three channels, which libraries take in pairs.
bool StaysExact(const Op& op) {
  if (op.Is(kMatmul)) return Same(ReductionSize(op), 1);
  return op.Is(kConv2d) && Conv2dOf(op).groups == 1 && Same(op.operand(1).dim(1) % 2, 1);
}

bool HoldsF32Product(const Op& op, const hlir::Backend* backend) {
  if (frontend::HasAutocastOff(op)) return false;
  if (IsProduct(op)) {
    return op.result().dtype() == DType::kF32 && !StaysExact(op) &&
           (backend == nullptr || backend->GainsFromBf16(op));
  }
  if (op.is_custom_call() || !op.def().is_composite() || !op.blocks().empty()) return false;
  // The backend judges a product once it can see where the operands come from.
  const std::unique_ptr<Module> expanded = Expand(op);
  return std::ranges::any_of(expanded->body().AllOps(),
                             [](const Op* part) { return HoldsF32Product(*part, nullptr); });
}

bool MultiplyInBf16(Op& op, Rewriter& rewriter, const PassContext& context) {
  if (!HoldsF32Product(op, LinkedBackend(context.target))) return false;
  if (!IsProduct(op)) {
    Forward(op, op.def().decompose(op), rewriter);
    return true;
  }
  Values operands = op.operands();
  for (Value& operand : operands) operand = Cast(operand, DType::kBF16);
  rewriter.Replace(op, Cast(Recreate(op, operands, op.module()).result(), DType::kF32));
  return true;
}

// As a mask of 0 and -Inf is. Rounding would spoil a bias that grows with the distance.
bool IsExactInBf16(Value x) {
  if (const std::optional<Scalar> number = FillValueOf(x))
    return number->CastTo(DType::kBF16).AsDouble() == number->AsDouble();
  const Op* op = x.producer();
  if (op != nullptr && (op->Is(kBroadcastTo) || op->Is(kReshape)))
    return IsExactInBf16(op->operand(0));
  return op != nullptr && op->Is(kSelect) && IsExactInBf16(op->operand(1)) &&
         IsExactInBf16(op->operand(2));
}

// Uncovers attention, and computes it in bf16 if the target then has a kernel for it.
bool AttendInBf16(Op& op, Rewriter& rewriter, const PassContext& context) {
  if (!frontend::IsAttentionOrGradient(op))
    return !IsProduct(op) && MultiplyInBf16(op, rewriter, context);
  if (frontend::HasAutocastOff(op)) return false;
  const bool is_backward = op.Is(frontend::kAttentionBackward);
  if (op.result().dtype() != DType::kF32 || frontend::UsesGradientOfScores(op)) return false;
  const auto narrow = [](Value x) { return x ? Cast(x, DType::kBF16) : x; };
  frontend::Attention attention = frontend::AttentionOf(op);
  for (ViewedOperand& operand : attention.operands) operand.value = narrow(operand.value);
  if (attention.bias && IsExactInBf16(attention.bias)) attention.bias = narrow(attention.bias);
  const auto create_backward = [&]() -> Op& {
    const auto [grad, result, log_sum_exp] = frontend::AttentionBackwardOf(op);
    return Create(attention, {narrow(grad), narrow(result), log_sum_exp});
  };
  Op& call = is_backward ? create_backward() : Create(attention);
  if (!ChooseExternalApi(call, context)) {
    EraseIfDead(call);
    return false;
  }
  Values results = call.results();
  for (Value& result : results) result = Cast(result, DType::kF32);
  rewriter.Replace(op, results);
  return true;
}

bool Run(Module& module, const PassContext& context) {
  bool changed = ApplyRule(
      module, [&](Op& op, Rewriter& rewriter) { return AttendInBf16(op, rewriter, context); });
  // A kernel in f32 is better than bf16 products that hold every score.
  const hlir::Backend* backend = LinkedBackend(context.target);
  const auto stays = KeepingDropoutAlike(module, [&](const Op& op) {
    return frontend::IsAttentionOrGradient(op) &&
           (ChooseExternalApi(op, context) || (backend != nullptr && backend->KeepsWhole(op)));
  });
  changed |= DecomposeAttentionWithGradient(
      module, [&](const Op& op) { return !stays(op) && HoldsF32Product(op, backend); });
  return changed | ApplyRule(module, [&](Op& op, Rewriter& rewriter) {
           return !stays(op) && MultiplyInBf16(op, rewriter, context);
         });
}

const bool kRegistered =
    RegisterPass({.name = "MixedPrecision",
                  .kind = PassKind::kProgram,
                  .description = "Gives f32 matmuls and convolutions bf16 operands. Opt-in.",
                  .run = Run,
                  .is_lossy = true});

}  // namespace
}  // namespace frit::passes
