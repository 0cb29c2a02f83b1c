#include "frit/backends/cpu/libraries/pipeline.h"

#include "frit/backends/gemm/activation.h"

namespace frit::cpu {

std::vector<std::string> LibraryPassesAt(hlir::PipelinePoint point, bool inference) {
  switch (point) {
    case hlir::PipelinePoint::kGemmRewriting:
      // A folded scale or transpose may have hidden an add or an activation.
      return {"TransposeFoldingInput", "GemmRewriter", "TransposeFoldingOutput", "GemmRewriter",
              "TileAttention"};
    case hlir::PipelinePoint::kBeforeAutoBroadcast:
      return {"ChannelsLast", "ConvolutionRewriter"};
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
  // Which library takes a convolution's gradient is known only once it is channels-last.
  return (gemm::ActivatedValue(composite) || composite.Is("softmax") ||
          composite.Has(kIsConvolutionGradient)) &&
         composite.result().dtype() == DType::kF32;
}

}  // namespace frit::cpu
