#include "frit/compiler/plan/built_graph.h"

#include <algorithm>
#include <utility>

#include "frit/compiler/plan/undo.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::compiler {
namespace {

// False if sizes from data leave the kernel nothing to do. Throws if they leave it some that it was
// not built for.
bool HasWork(const GroupKernel& kernel, const SizeValues& sizes) {
  const hlir::Group& group = kernel.group;
  const auto is_empty = [&](Value value) {
    return std::ranges::any_of(value.sizes(), [&](const Size& size) { return sizes(size) == 0; });
  };
  const auto is_emptied = [&](Value value) { return is_empty(value) && !value.is_empty(); };
  const auto has_effect = [&](const Op* op) {
    return op->Has(kHasEffects) && !(op->Is(kAssert) && is_empty(op->operand(0)));
  };
  if (std::ranges::all_of(group.outputs, is_empty) && std::ranges::none_of(group.ops, has_effect))
    return false;
  const bool lacks_elements = std::ranges::any_of(group.inputs, is_emptied) ||
                              std::ranges::any_of(group.outputs, is_emptied);
  Require(!lacks_elements || kernel.built.takes_empty_operands, "the kernel ", kernel.name,
          " has an empty operand");
  return true;
}

}  // namespace

BuiltGraph::BuiltGraph(const hlir::Graph& graph, const hlir::BuildOptions& options,
                       const std::function<void(const absl::Status&)>& on_no_undo)
    : module_(graph.module()), pool_(options.pool) {
  const GuardCause cause(GuardCause::kPass, "the building of kernels");
  const hlir::Backend& backend = hlir::GetBackend(options.target.key);
  device_ = backend.device();
  kernels_ = BuildKernels(graph, backend, options);
  const absl::Status undo = Guard([&] { AddUndoKernels(graph, backend, options, kernels_); });
  if (!on_no_undo || absl::IsCancelled(undo)) OrThrow(undo);
  if (!undo.ok()) on_no_undo(undo);
  may_have_empty_axes_ = std::ranges::any_of(module_.symbols().list(), &Symbol::is_from_data);
  offsets_ = ViewOffsetsOf(module_);
  plan_ = PlanWith(kernels_);
}

runtime::Plan BuiltGraph::PlanWith(const GroupKernels& kernels) const {
  return LowerToPlan(module_, kernels, offsets_, SizeValues(module_.symbols().hints()), *device_);
}

runtime::Plan BuiltGraph::PlanFor(const Ints& values) const {
  const SizeValues sizes(values);
  GroupKernels kernels;
  kernels.reserve(kernels_.size());
  for (const auto& [first_op, kernel] : kernels_) {
    const hlir::BuiltKernel& built = kernel.built;
    if (may_have_empty_axes_ && !HasWork(kernel, sizes)) continue;
    GroupKernel& bound = kernels[first_op] = {kernel.group, kernel.name,
                                              built.for_sizes ? built.for_sizes(sizes) : built,
                                              kernel.is_replayable, kernel.undo};
    if (bound.undo) bound.undo = UndoKernelsFor(bound, sizes);
  }
  return LowerToPlan(module_, kernels, offsets_, sizes, *device_);
}

std::shared_ptr<const runtime::Executable> BuiltGraph::Link(
    runtime::Plan plan, std::shared_ptr<runtime::DeviceConstants> constants) const {
  return std::make_shared<const runtime::Executable>(std::move(plan), device_, pool_,
                                                     std::move(constants));
}

}  // namespace frit::compiler
