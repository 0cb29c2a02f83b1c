#include <ranges>

#include "frit/passes/support.h"

namespace frit::passes {
namespace {

bool EliminateDeadCode(Module& module, const PassContext&) {
  bool changed = false;
  const std::vector<Op*> ops = module.body().AllOps();
  for (Op* op : std::views::reverse(ops)) {
    if (op->is_erased() || !op->IsUnused() || op->HasWithin(kHasEffects)) continue;
    // An unknown op with no results can only be there for an effect.
    if (!op->def().is_implemented() && op->results().empty()) continue;
    op->Erase();
    changed = true;
  }
  return changed;
}

const bool kRegistered[] = {
    RegisterPass({"DeadCodeEliminate", PassKind::kProgram,
                  "Removes the ops that no output or effect needs.", EliminateDeadCode}),
    RegisterPass({"CleanUpDeadNodes", PassKind::kProgram, "Another name for DeadCodeEliminate.",
                  EliminateDeadCode}),
};

}  // namespace
}  // namespace frit::passes
