#pragma once

#include "frit/compiler/plan/kernels.h"

namespace frit::compiler {

// What lets a scatter write state in place although the run can still fail after it.
struct UndoKernels {
  // It owns the kernels' values. Its inputs stand for the scatter's operands.
  std::shared_ptr<const Module> module;
  // Gathers the rows that the scatter is about to write.
  hlir::BuiltKernel save;
  // Scatters them back, in place.
  hlir::BuiltKernel restore;
};

// Sets `undo` for each scatter into state that needs it.
void AddUndoKernels(const hlir::Graph& graph, const hlir::Backend& backend,
                    const hlir::BuildOptions& options, GroupKernels& kernels);

// The undo kernels of `scatter` for other sizes, or null if they could not undo it there. `scatter`
// has its kernel for those sizes, and the undo kernels for the hints.
std::shared_ptr<const UndoKernels> UndoKernelsFor(const GroupKernel& scatter,
                                                  const SizeValues& sizes);

}  // namespace frit::compiler
