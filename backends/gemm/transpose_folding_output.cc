#include <algorithm>

#include "frit/backends/gemm/ops.h"
#include "frit/backends/gemm/rewriting.h"
#include "frit/ir/primitives/views.h"

namespace frit::gemm {
namespace {

bool FoldTranspose(const Op& transpose, Value result, Gemm& gemm) {
  const std::optional<Ints> order = OrderOfAxes(transpose, result.sizes());
  if (!order) return false;
  gemm.out_axes = gemm.out_axes.empty() ? *order : Permute(gemm.out_axes, *order);
  const SymbolicView written =
      Transposed(DenseView(Permute(result.sizes(), *order)), InversePermutation(gemm.out_axes));
  if (std::ranges::is_sorted(gemm.out_axes)) gemm.out_axes.clear();
  return IsBlasMatrix(written);
}

bool FoldScale(double scale, Gemm& gemm) {
  if (gemm.residual || gemm.activation.kind != Activation::kNone) return false;
  gemm.alpha *= scale;
  if (gemm.bias) gemm.beta *= scale;
  return IsModerate(gemm.alpha) && IsModerate(gemm.beta);
}

bool FoldOutput(Op& op, Rewriter& rewriter, const passes::PassContext& context) {
  if (op.results().size() != 1) return false;
  const std::optional<Scaled> scaled = AsScaled(op.result());
  if (!scaled && !op.Is(kTranspose)) return false;
  const Op* producer = ExclusiveProducer(scaled ? scaled->value : op.operand(0));
  if (producer == nullptr || !IsGemm(*producer)) return false;
  Gemm gemm = GemmOf(*producer);
  return (scaled ? FoldScale(scaled->scale, gemm) : FoldTranspose(op, producer->result(), gemm)) &&
         ReplaceIfAccepted(op, Create(gemm), rewriter, context);
}

const bool kRegistered =
    RegisterRule("TransposeFoldingOutput", passes::PassKind::kProgram,
                 "Folds a transpose or a scale into the GEMM that it follows.", FoldOutput);

}  // namespace
}  // namespace frit::gemm
