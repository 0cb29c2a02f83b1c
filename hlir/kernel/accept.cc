#include "frit/hlir/kernel/accept.h"

#include "frit/hlir/kernel/lower.h"

namespace frit::hlir {

bool MakesAGoodKernel(const Group& group, const KernelCosts& costs) {
  return std::ssize(group.inputs) + std::ssize(group.outputs) <= costs.most_buffers &&
         LowersWithoutWaste(group);
}

}  // namespace frit::hlir
