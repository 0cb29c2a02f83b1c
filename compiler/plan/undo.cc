#include "frit/compiler/plan/undo.h"

#include <algorithm>
#include <filesystem>
#include <memory>
#include <utility>
#include <vector>

#include "frit/compiler/plan/failures.h"
#include "frit/hlir/state_updates.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/views.h"

namespace frit::compiler {
namespace {

bool IsWorthUndoing(const GroupKernel& kernel) {
  const Op& op = *kernel.group.ops[0];
  // Saving more elements than the state has would cost more than a second copy of it.
  return kernel.group.ops.size() == 1 && op.Is(kScatter) && kernel.built.checks_before_writing &&
         op.operands().back().num_elements() > 0 &&
         op.operands().back().num_elements() <= op.result().num_elements() &&
         hlir::IsParameterMemory(op.operand(0)) && hlir::BecomesState(op.result());
}

// Adds the gather that saves and the scatter that restores, and returns the latter.
Op& AddUndoOps(const Op& scatter, Module& module) {
  const InsertionScope scope(module.body(), scatter.location());
  Values inputs;
  for (Value operand : scatter.operands()) inputs.push_back(module.body().AddInput(operand.type()));
  const Values indices(inputs.begin() + 1, inputs.end() - 1);
  const Value saved = Gather(inputs[0], indices, AxesOf(scatter));
  const Value restored = Scatter(inputs[0], indices, AxesOf(scatter), saved, "assign");
  module.body().SetResults({restored});
  return *restored.producer();
}

// Whether the kernel that restores may run in place.
bool OverwritesOperand(const hlir::BuiltKernel& restore, Value operand) {
  return std::ranges::any_of(restore.overwrites, [&](const hlir::Overwrite& overwrite) {
    return restore.reads[overwrite.read] == operand;
  });
}

}  // namespace

void AddUndoKernels(const hlir::Graph& graph, const hlir::Backend& backend,
                    const hlir::BuildOptions& options, GroupKernels& kernels) {
  const Block& body = graph.module().body();
  const Op* const last_to_fail = LastOpThatCanFail(body, kernels);
  if (last_to_fail == nullptr) return;
  std::vector<std::pair<GroupKernel*, std::shared_ptr<UndoKernels>>> scatters;
  std::vector<hlir::Group> groups;
  for (const Op* op = last_to_fail->previous(); op != nullptr && !HasLoop(*op->next());
       op = op->previous()) {
    const auto found = kernels.find(op);
    if (found == kernels.end() || !IsWorthUndoing(found->second)) continue;
    const auto undo = std::make_shared<UndoKernels>();
    Op& restore = AddUndoOps(*op, undo->module);
    groups.push_back(hlir::MakeGroup({restore.operands().back().producer()}));
    groups.push_back(hlir::MakeGroup({&restore}));
    scatters.emplace_back(&found->second, undo);
  }
  if (scatters.empty()) return;

  hlir::BuildOptions undo_options = options;
  if (!options.dump_dir.empty()) {
    // Each call of `Build` numbers its files from zero.
    undo_options.dump_dir += "/undo";
    std::filesystem::create_directories(undo_options.dump_dir);
  }
  std::vector<hlir::BuiltKernel> built = backend.Build(groups, undo_options);
  Require(built.size() == groups.size(), "target '", options.target.key, "' built ", built.size(),
          " kernels for ", groups.size(), " groups");
  auto next = built.begin();
  for (auto& [scatter, undo] : scatters) {
    undo->save = std::move(*next++);
    undo->restore = std::move(*next++);
    // The gather is the first to meet a bad index, but the user wrote only the scatter.
    if (const Strings& checks = scatter->built.checks; !checks.empty())
      std::ranges::fill(undo->save.checks, checks[0]);
    if (OverwritesOperand(undo->restore, undo->module.body().inputs()[0]))
      scatter->undo = std::move(undo);
  }
}

}  // namespace frit::compiler
