#include "frit/compiler/plan/built_graph.h"

#include <utility>

#include "frit/compiler/plan/undo.h"
#include "frit/ir/error.h"

namespace frit::compiler {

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
