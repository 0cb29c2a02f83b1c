#include "frit/backends/cpu/libraries/pipeline.h"

#include "frit/backends/cpu/constant_weights.h"
#include "frit/backends/cpu/libraries/convolution_cost.h"
#include "frit/backends/gemm/activation.h"
#include "frit/frontend/attention/attention.h"
#include "frit/frontend/quantized/ops.h"

namespace frit::cpu {
namespace {

bool IsFixed(Value weight) {
  while (weight.producer() != nullptr && weight.producer()->Has(kMovesElements))
    weight = weight.producer()->operand(0);
  return ConstantOf(weight) != nullptr;
}

}  // namespace

std::vector<std::string> LibraryPassesAt(hlir::PipelinePoint point, bool inference) {
  switch (point) {
    case hlir::PipelinePoint::kGemmRewriting: {
      // A folded scale or transpose may have hidden an add or an activation.
      Strings passes = {"TransposeFoldingInput", "GemmRewriter", "TransposeFoldingOutput",
                        "GemmRewriter", "TileAttention"};
      const Strings first = inference
                                ? Strings{"NarrowWeights", "WidenHalfProducts", "RaiseActivations"}
                                : Strings{"FitAttentionGradient", "TransposeCollapsing",
                                          "ViewCollapsing", "RemoveIdentity", "NarrowWeights"};
      passes.insert(passes.begin(), first.begin(), first.end());
      // It takes over what the GEMM has fused.
      passes.emplace_back("GroupedWeights");
      passes.emplace_back("SpecializeScatter");
      return passes;
    }
    case hlir::PipelinePoint::kBeforeAutoBroadcast:
      return inference ? Strings{"ChannelsLast", "IntegerLayers", "ConvolutionRewriter"}
                       : Strings{"ChannelsLast", "ConvolutionRewriter", "WidenDepthwiseGradients"};
    case hlir::PipelinePoint::kBeforeCustomCalls:
      // After DenseMergePass, whose slices they fold.
      return {"GemmViewFolding", "AttentionViewFolding"};
    case hlir::PipelinePoint::kBeforeFusion:
      return inference ? Strings{"SeparableConvolution", "WinogradConvolution", "TileWeights"}
                       : Strings{"SkipZeroGradientRows"};
    default:
      return {};
  }
}

bool LibraryKeepsWhole(const Op& composite) {
  if (frontend::IsQuantizedOp(composite)) return true;
  // FitAttentionGradient widens it.
  if (composite.Is(frontend::kAttentionBackward))
    return IsHalf(composite.result().dtype()) && !frontend::UsesGradientOfScores(composite);
  // Which library takes a convolution's gradient is known only once it is channels-last.
  return (gemm::ActivatedValue(composite) || composite.Is("softmax") ||
          composite.Has(kIsConvolutionGradient)) &&
         composite.result().dtype() == DType::kF32;
}

bool LibraryGainsFromBf16(const Op& product) {
  // Such a product is part of attention, which TileAttention finds only in f32.
  if (product.Is(kMatmul)) return product.operand(0).rank() < 3 || product.operand(1).rank() < 3;
  const Conv2dView layer = Conv2dOf(product);
  return layer.groups > 1 || layer.x.is_empty() || layer.y.is_empty() || IsFixed(layer.weight) ||
         Bf16IsFaster(layer, runtime::ThisMachine());
}

}  // namespace frit::cpu
