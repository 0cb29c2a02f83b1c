#pragma once

#include <optional>
#include <string>
#include <vector>

#include "frit/hlir/graph.h"
#include "frit/hlir/kernel/form.h"

namespace frit::hlir {

struct LoweredGroup {
  KernelForm form;
  // One for each of the form's buffers.
  Values reads;
  Values writes;
  // The message for each of the form's checks.
  std::vector<std::string> checks;
};

// Nothing if the ops do not share one iteration space with affine indices. Every lone primitive
// that is not kOpaque has a form. It pins symbolic sizes.
std::optional<LoweredGroup> Lower(const Group& group);

// Whether the group has a form that repeats no costly work. A fused kernel repeats work if, say, it
// takes the square root of a broadcast value anew for each use. Backends add their own limits to
// this.
bool LowersWithoutWaste(const Group& group);

}  // namespace frit::hlir
