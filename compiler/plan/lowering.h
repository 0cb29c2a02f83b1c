#pragma once

#include "absl/container/flat_hash_map.h"
#include "frit/compiler/plan/kernels.h"
#include "frit/runtime/plan.h"

namespace frit::compiler {

// At the hints.
std::vector<runtime::Port> InputPorts(const Module& module);

// For each view and copy, the element of its operand at which it starts.
using ViewOffsets = absl::flat_hash_map<const Op*, Size>;
ViewOffsets ViewOffsetsOf(const Module& module);

// Gives each value a place in memory, and puts the kernels into steps with the control flow and the
// copies around them. The kernels must be those for `sizes`. The plan refers to nothing in the
// graph.
runtime::Plan LowerToPlan(const Module& module, const GroupKernels& kernels,
                          const ViewOffsets& offsets, const SizeValues& sizes,
                          const runtime::Device& device);

// The plan's constants that some step reads, with repeats.
Tensors ConstantsRead(const runtime::Plan& plan);

}  // namespace frit::compiler
