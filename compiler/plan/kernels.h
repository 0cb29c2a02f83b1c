#pragma once

#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "frit/hlir/backend.h"

namespace frit::compiler {

struct UndoKernels;

// The kernel for one group or custom call.
struct GroupKernel {
  hlir::Group group;
  // The fused ops or the API, and the type of the first output.
  std::string name;
  hlir::BuiltKernel built;
  // False for the reference interpreter's kernels. They wait for the device, and report a failure
  // by throwing, so they list no checks.
  bool is_replayable = true;
  // Set by `AddUndoKernels`.
  std::shared_ptr<const UndoKernels> undo;
};

std::string KernelName(const hlir::Group& group);

// By each group's first op.
using GroupKernels = absl::flat_hash_map<const Op*, GroupKernel>;

// Builds a kernel for every group of every block, except for data, assignments, control flow, views
// and copies, and for groups that write no element and have no effects.
GroupKernels BuildKernels(const hlir::Graph& graph, const hlir::Backend& backend,
                          const hlir::BuildOptions& options);

}  // namespace frit::compiler
