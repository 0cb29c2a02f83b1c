#pragma once

#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "frit/compiler/plan/lowering.h"
#include "frit/runtime/executable.h"

namespace frit::compiler {

// A graph with its kernels, from which the plan for any shape follows with no code generator.
// Threads may share it. The graph, and what the options point to, must outlive it. Errors are
// thrown.
class BuiltGraph {
 public:
  // If `on_no_undo` is set, failing to build the kernels that undo scatters is no error, and it
  // hears why.
  BuiltGraph(const hlir::Graph& graph, const hlir::BuildOptions& options,
             const std::function<void(const absl::Status&)>& on_no_undo = nullptr);

  const Module& module() const { return module_; }
  // These two are for the hints.
  const GroupKernels& kernels() const { return kernels_; }
  const runtime::Plan& plan() const { return plan_; }
  runtime::Plan TakePlan() { return std::move(plan_); }

  // For the hints, with other kernels in place of its own.
  runtime::Plan PlanWith(const GroupKernels& kernels) const;
  // The symbols' values must pass the guards.
  runtime::Plan PlanFor(const Ints& values) const;

  std::shared_ptr<const runtime::Executable> Link(
      runtime::Plan plan, std::shared_ptr<runtime::DeviceConstants> constants = nullptr) const;

 private:
  const Module& module_;
  std::shared_ptr<runtime::Device> device_;
  std::shared_ptr<runtime::ThreadPool> pool_;
  GroupKernels kernels_;
  ViewOffsets offsets_;
  runtime::Plan plan_;
  bool may_have_empty_axes_ = false;
};

}  // namespace frit::compiler
