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
         !op.operands().back().is_empty() && !MayBeEmpty(op.operands().back().numel()) &&
         op.operands().back().numel().hint() <= op.result().numel().hint() &&
         hlir::IsParameterMemory(op.operand(0)) && hlir::BecomesState(op.result());
}

// Adds the gather that saves and the scatter that restores, and returns the latter.
Op& AddUndoOps(const Op& scatter, Module& module) {
  const InsertionScope scope(module.body(), scatter.location());
  Values inputs;
  for (Value operand : scatter.operands())
    inputs.push_back(module.body().AddInput(operand.symbolic_type()));
  const Values indices(inputs.begin() + 1, inputs.end() - 1);
  const Value saved = Gather(inputs[0], indices, AxesOf(scatter));
  const Value restored = Scatter(inputs[0], indices, AxesOf(scatter), saved, "assign");
  module.body().SetResults({restored});
  return *restored.producer();
}

// Null unless the kernel that restores may run in place.
std::shared_ptr<const UndoKernels> Finished(UndoKernels undo, const hlir::BuiltKernel& scatter) {
  const auto overwrites_state = [&](const hlir::Overwrite& overwrite) {
    return undo.restore.reads[overwrite.read] == undo.module->body().inputs()[0];
  };
  if (std::ranges::none_of(undo.restore.overwrites, overwrites_state)) return nullptr;
  // The gather is the first to meet a bad index, but the user wrote only the scatter.
  if (!scatter.checks.empty()) std::ranges::fill(undo.save.checks, scatter.checks[0]);
  return std::make_shared<const UndoKernels>(std::move(undo));
}

}  // namespace

void AddUndoKernels(const hlir::Graph& graph, const hlir::Backend& backend,
                    const hlir::BuildOptions& options, GroupKernels& kernels) {
  const Block& body = graph.module().body();
  const Op* const last_to_fail =
      LastOpThatCanFail(body, kernels, SizeValues(graph.module().symbols().hints()));
  if (last_to_fail == nullptr) return;
  std::vector<std::pair<GroupKernel*, std::shared_ptr<Module>>> scatters;
  std::vector<hlir::Group> groups;
  for (const Op* op = last_to_fail->previous(); op != nullptr && !HasLoop(*op->next());
       op = op->previous()) {
    const auto found = kernels.find(op);
    if (found == kernels.end() || !IsWorthUndoing(found->second)) continue;
    const auto module = std::make_shared<Module>();
    Op& restore = AddUndoOps(*op, *module);
    groups.push_back(hlir::MakeGroup({restore.operands().back().producer()}));
    groups.push_back(hlir::MakeGroup({&restore}));
    scatters.emplace_back(&found->second, module);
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
  for (const auto& [scatter, module] : scatters) {
    scatter->undo = Finished({module, std::move(next[0]), std::move(next[1])}, scatter->built);
    next += 2;
  }
}

std::shared_ptr<const UndoKernels> UndoKernelsFor(const GroupKernel& scatter,
                                                  const SizeValues& sizes) {
  const auto& [module, save, restore] = *scatter.undo;
  return Finished({module, save.for_sizes ? save.for_sizes(sizes) : save,
                   restore.for_sizes ? restore.for_sizes(sizes) : restore},
                  scatter.built);
}

}  // namespace frit::compiler
