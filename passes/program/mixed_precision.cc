#include <algorithm>

#include "frit/ir/primitives/views.h"
#include "frit/passes/program/attention_gradients.h"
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

bool HoldsF32Product(const Op& op) {
  if (IsProduct(op)) return op.result().dtype() == DType::kF32 && !StaysExact(op);
  if (op.is_custom_call() || !op.def().is_composite() || !op.blocks().empty()) return false;
  const std::unique_ptr<Module> expanded = Expand(op);
  return std::ranges::any_of(expanded->body().AllOps(),
                             [](const Op* part) { return HoldsF32Product(*part); });
}

bool MultiplyInBf16(Op& op, Rewriter& rewriter) {
  if (!HoldsF32Product(op)) return false;
  if (!IsProduct(op)) {
    Forward(op, op.def().decompose(op), rewriter);
    return true;
  }
  Values operands = op.operands();
  for (Value& operand : operands) operand = Cast(operand, DType::kBF16);
  rewriter.Replace(op, Cast(Recreate(op, operands, op.module()).result(), DType::kF32));
  return true;
}

bool Run(Module& module, const PassContext&) {
  const bool changed = DecomposeAttentionWithGradient(module, HoldsF32Product);
  return ApplyRule(module, MultiplyInBf16) || changed;
}

const bool kRegistered =
    RegisterPass({.name = "MixedPrecision",
                  .kind = PassKind::kProgram,
                  .description = "Gives f32 matmuls and convolutions bf16 operands. Opt-in.",
                  .run = Run,
                  .is_lossy = true});

}  // namespace
}  // namespace frit::passes
