#include "frit/backends/cpu/libraries/pipeline.h"

#include "frit/backends/gemm/activation.h"
#include "frit/frontend/quantized/ops.h"

namespace frit::cpu {

std::vector<std::string> LibraryPassesAt(hlir::PipelinePoint point, bool inference) {
  switch (point) {
    case hlir::PipelinePoint::kGemmRewriting: {
      // A folded scale or transpose may have hidden an add or an activation.
      Strings passes = {"TransposeFoldingInput", "GemmRewriter", "TransposeFoldingOutput",
                        "GemmRewriter", "TileAttention"};
      if (!inference) return passes;
      passes.insert(passes.begin(), {"NarrowWeights", "WidenHalfProducts"});
      // It takes over what the GEMM has fused.
      passes.emplace_back("GroupedWeights");
      return passes;
    }
    case hlir::PipelinePoint::kBeforeAutoBroadcast:
      return inference ? Strings{"ChannelsLast", "IntegerLayers", "ConvolutionRewriter"}
                       : Strings{"ChannelsLast", "ConvolutionRewriter"};
    case hlir::PipelinePoint::kBeforeCustomCalls:
      // After DenseMergePass, whose slices they fold.
      return {"GemmViewFolding", "AttentionViewFolding"};
    case hlir::PipelinePoint::kBeforeFusion:
      return inference ? Strings{"SeparableConvolution", "WinogradConvolution", "TileWeights"}
                       : Strings{};
    default:
      return {};
  }
}

bool LibraryKeepsWhole(const Op& composite) {
  if (frontend::IsQuantizedOp(composite)) return true;
  // Which library takes a convolution's gradient is known only once it is channels-last.
  return (gemm::ActivatedValue(composite) || composite.Is("softmax") ||
          composite.Has(kIsConvolutionGradient)) &&
         composite.result().dtype() == DType::kF32;
}

}  // namespace frit::cpu
