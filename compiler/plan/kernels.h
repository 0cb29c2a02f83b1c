#pragma once

#include <string>

#include "absl/container/flat_hash_map.h"
#include "frit/hlir/backend.h"

namespace frit::compiler {

// The kernel for one group or custom call.
struct GroupKernel {
  hlir::Group group;
  // The fused ops or the API, and the type of the first output.
  std::string name;
  hlir::BuiltKernel built;
  bool is_replayable = true;
};

std::string KernelName(const hlir::Group& group);

// By each group's first op.
using GroupKernels = absl::flat_hash_map<const Op*, GroupKernel>;

// Builds a kernel for every group of every block, except for data, assignments, control flow, views
// and copies, and for groups that write no element and have no effects.
GroupKernels BuildKernels(const hlir::Graph& graph, const hlir::Backend& backend,
                          const hlir::BuildOptions& options);

}  // namespace frit::compiler
