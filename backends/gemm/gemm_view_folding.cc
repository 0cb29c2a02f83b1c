#include "frit/backends/gemm/ops.h"
#include "frit/backends/gemm/rewriting.h"

namespace frit::gemm {
namespace {

constexpr size_t kMaxViews = 8;

// `chain` runs from a view's last op back to its first.
std::optional<SymbolicView> ViewOfChain(const std::vector<const Op*>& chain) {
  std::optional<SymbolicView> view = DenseView(chain.back()->operand(0).sizes());
  for (auto op = chain.rbegin(); view && op != chain.rend(); ++op) view = ViewThrough(**op, *view);
  return view;
}

bool FoldIntoStrides(Op& op, Rewriter& rewriter, const passes::PassContext& context) {
  if (!IsGemm(op)) return false;
  for (Gemm::Factor Gemm::* factor : {&Gemm::x, &Gemm::y}) {
    Gemm gemm = GemmOf(op);
    if (FoldViews((gemm.*factor).value, (gemm.*factor).view) &&
        ReplaceIfAccepted(op, Create(gemm), rewriter, context)) {
      return true;
    }
  }
  return false;
}

const bool kRegistered = RegisterRule(
    "GemmViewFolding", passes::PassKind::kGraph,
    "Lets a GEMM read slices, transposes and broadcasts in place, through its strides.",
    FoldIntoStrides);

}  // namespace

bool FoldViews(Value& value, std::optional<SymbolicView>& folded) {
  if (folded) return false;
  std::vector<const Op*> chain;
  for (const Op* op = value.producer(); op != nullptr && op->Has(kMovesElements) &&
                                        !op->is_custom_call() && chain.size() < kMaxViews;
       op = op->operand(0).producer()) {
    chain.push_back(op);
  }
  for (; !chain.empty(); chain.pop_back()) {
    const std::optional<SymbolicView> view = ViewOfChain(chain);
    if (!view || !IsBlasMatrix(*view)) continue;
    // That is no copy as it stands, and libraries do best on whole tensors.
    if (IsContiguous(*view)) return false;
    value = chain.back()->operand(0);
    folded = view;
    return true;
  }
  return false;
}

}  // namespace frit::gemm
