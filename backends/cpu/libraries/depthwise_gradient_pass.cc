// In halves, oneDNN has no depthwise kernel for these gradients, and takes each channel for a
// convolution of its own. That is 3 to 20 times as slow as f32.

#include "frit/backends/gemm/rewriting.h"
#include "frit/ir/primitives/views.h"
#include "frit/passes/support.h"

namespace frit::cpu {
namespace {

bool Widen(Op& op, Rewriter& rewriter, const passes::PassContext&) {
  if (!op.Has(kIsConvolutionGradient) || op.is_custom_call() || !IsHalf(op.result().dtype()))
    return false;
  constexpr int64_t kWidestWindow = 3;
  const Conv2dView layer = Conv2dOf(op);
  const bool lacks_kernel = layer.direction == Conv2dView::kBackwardData
                                ? layer.window.stride != Ints{1, 1}
                                : layer.weight.dim(3).hint() > kWidestWindow;
  if (layer.groups == 1 || !Same(layer.weight.dim(1), 1) || !lacks_kernel) return false;
  Values operands = op.operands();
  for (Value& operand : operands) operand = Cast(operand, DType::kF32);
  rewriter.Replace(op,
                   Cast(passes::Recreate(op, operands, op.module()).result(), op.result().dtype()));
  return true;
}

const bool kRegistered = gemm::RegisterRule(
    "WidenDepthwiseGradients", passes::PassKind::kProgram,
    "Computes in f32 the gradients of depthwise convolutions that are slow in halves.", Widen);

}  // namespace
}  // namespace frit::cpu
