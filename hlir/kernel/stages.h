#pragma once

#include <vector>

#include "frit/hlir/kernel/generic_form.h"

// The order in which a form's reductions and stores can run. A row is one point of the parallel
// axes. A softmax has three stages for each row: the maximum, the sum, and storing the quotients.
namespace frit::hlir {

// One pass over the reduction axes. It needs only the reductions of earlier stages.
struct Stage {
  std::vector<NodeId> reductions;
  // The full stores, as positions in the form's stores.
  std::vector<int> stores;
};

struct Stages {
  std::vector<Stage> passes;
  // The other stores, which run once for each row after the last pass.
  std::vector<int> row_stores;
};

// Puts each reduction and full store in the earliest stage possible.
Stages StagesOf(const GenericForm& form);

// The values that a stage needs at each point: its reductions' terms, and then what it stores.
std::vector<NodeId> RootsOf(const GenericForm& form, const Stage& stage);

// The stores at these positions.
std::vector<GenericStore> StoresAt(const GenericForm& form, const std::vector<int>& positions);

}  // namespace frit::hlir
