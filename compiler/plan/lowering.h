#pragma once

#include "frit/compiler/plan/kernels.h"
#include "frit/runtime/plan.h"

namespace frit::compiler {

std::vector<runtime::Port> InputPorts(const Module& module);

// Gives each value a place in memory, and puts the kernels into steps with the control flow and the
// copies around them. The plan refers to nothing in the graph.
runtime::Plan LowerToPlan(const hlir::Graph& graph, const GroupKernels& kernels,
                          const runtime::Device& device);

// The plan's constants that some step reads, with repeats.
Tensors ConstantsRead(const runtime::Plan& plan);

}  // namespace frit::compiler
