#include "frit/hlir/kernel/accept.h"

#include <algorithm>

#include "frit/ir/primitives/views.h"

#include "frit/hlir/kernel/lower.h"

namespace frit::hlir {

bool MakesAGoodKernel(const Group& group, const KernelCosts& costs) {
  // A kernel's code reads from each of its buffers.
  const auto may_lack_a_piece = [](const Op* op) {
    return op->Is(kConcat) && std::ranges::any_of(op->operands(), [&](Value piece) {
             return MayBeEmpty(piece.dim(AxisOf(*op)));
           });
  };
  if (group.ops.size() > 1 && std::ranges::any_of(group.ops, may_lack_a_piece)) return false;
  return std::ssize(group.inputs) + std::ssize(group.outputs) <= costs.most_buffers &&
         LowersWithoutWaste(group);
}

}  // namespace frit::hlir
