#include "frit/training/editing.h"

#include <ranges>

#include "frit/ir/primitives/primitives.h"
#include "frit/passes/constants.h"
#include "frit/passes/sizes.h"

namespace frit::training {

void EraseUnusedOps(Module& module) {
  for (Op* op : std::views::reverse(module.body().ops())) {
    if (op->IsUnused() && !op->Is(kParameter) && !op->HasWithin(kHasEffects)) op->Erase();
  }
}

void DecomposeInPlace(Op& composite) {
  const GuardCause cause = passes::Blame(composite);
  Values results;
  {
    const InsertionScope scope(composite);
    results = composite.def().decompose(composite);
  }
  composite.ReplaceWith(results);
}

void KeepAsState(Value parameter) {
  if (!passes::IsAssigned(*parameter.producer())) Assign(parameter, parameter);
}

}  // namespace frit::training
