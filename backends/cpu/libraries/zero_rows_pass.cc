// In a padded batch about half of a gradient's rows are zeros. Where a step shows signs of padding,
// its backward products go to the kernel that looks for such rows.

#include <algorithm>

#include "frit/backends/cpu/libraries/apis.h"
#include "frit/backends/cpu/packed/gemm.h"
#include "frit/frontend/attention/attention.h"
#include "frit/passes/support.h"

namespace frit::cpu {
namespace {

// A mask that the caller gives, or a loss that reads only some positions.
bool ShowsPadding(const Op* op) {
  if (op->def().name() == frontend::kAttentionBackward) {
    const frontend::Attention attention = frontend::AttentionOf(*op);
    return attention.bias || attention.key_length;
  }
  return op->Is(kPad) && op->is_backward() && op->result().rank() == 3 &&
         !Same(op->operand(0).dim(1), op->result().dim(1));
}

bool Run(Module& module, const passes::PassContext&) {
  const std::vector<Op*> ops = module.body().ops();
  const bool is_padded = std::ranges::any_of(ops, ShowsPadding);
  const auto suits = [](const gemm::SymbolicProblem& problem) {
    return packed::CanMultiply(problem) && problem.y.value.dtype() == DType::kF32 &&
           Same(NumElements(problem.batch), 1);
  };
  bool changed = false;
  for (Op* op : ops) {
    // Looking costs next to nothing, so a product that has this kernel anyway needs no sign.
    const bool may_change = op->api() == kPackedGemm || (is_padded && op->api() == kOnednnMatmul);
    if (!op->is_backward() || !may_change ||
        !std::ranges::all_of(gemm::SymbolicProblemsOf(*op), suits))
      continue;
    op->set_api(kPackedGemmOfGradient);
    changed = true;
  }
  return changed;
}

const bool kRegistered = passes::RegisterPass(
    {"SkipZeroGradientRows", passes::PassKind::kGraph,
     "Has the products of a backward pass leave out the rows of zeros that padding gives.", Run});

}  // namespace
}  // namespace frit::cpu
