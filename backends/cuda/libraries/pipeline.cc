#include "frit/backends/cuda/libraries/pipeline.h"

#include "frit/backends/gemm/activation.h"

namespace frit::cuda {

std::vector<std::string> LibraryPassesAt(hlir::PipelinePoint point, bool /*inference*/) {
  switch (point) {
    case hlir::PipelinePoint::kBeforeDecomposer:
      return {"NarrowEpilogues"};
    case hlir::PipelinePoint::kGemmRewriting:
      // A folded scale or transpose may have hidden an add or an activation.
      return {"NarrowEpilogues", "TransposeFoldingInput",  "TensorCoreShapes",
              "GemmRewriter",    "TransposeFoldingOutput", "GemmRewriter"};
    case hlir::PipelinePoint::kBeforeAutoBroadcast:
      // The transposes that AttentionRewriter adds cancel those of the model.
      return {"TileAttention",  "AttentionRewriter", "TransposeCollapsing", "ViewCollapsing",
              "RemoveIdentity", "HalfChannelsLast",  "ConvolutionRewriter"};
    case hlir::PipelinePoint::kBeforeCustomCalls:
      // After DenseMergePass, whose slices they fold.
      return {"AttentionMaskFolding", "GemmViewFolding", "AttentionViewFolding"};
    default:
      return {};
  }
}

bool LibraryKeepsWhole(const Op& composite) {
  if (!gemm::ActivatedValue(composite) || !IsHalf(composite.result().dtype())) return false;
  const std::optional<gemm::Activation> activation = gemm::FollowedBy({}, composite);
  return activation && activation->kind == gemm::Activation::kGeluTanh;
}

}  // namespace frit::cuda
