#include "frit/passes/constants.h"

#include <algorithm>
#include <ranges>

#include "frit/ir/primitives/primitives.h"
#include "frit/passes/sizes.h"

namespace frit::passes {

bool IsAssigned(const Op& parameter) {
  return std::ranges::any_of(parameter.result().users(), [&](const Op* user) {
    return user->def().name() == kAssign && user->operand(0) == parameter.result();
  });
}

bool IsSource(const Op& op) { return op.Is(kConstant) || op.Is(kFillConstant) || op.Is(kArange); }

bool IsConstantExpression(Value value) {
  constexpr size_t kMaxOps = 32;
  Values values = {value};
  for (size_t index = 0; index < values.size(); ++index) {
    const Op* op = values[index].producer();
    if (index == kMaxOps || op == nullptr || op->Is(kParameter) || op->HasWithin(kRandom) ||
        DependsOnSizes(*op)) {
      return false;
    }
    std::ranges::copy(op->operands(), std::back_inserter(values));
  }
  return true;
}

bool CopySourcesIntoBlocks(Op& op, const std::function<void(Op&)>& on_use) {
  if (!op.Is(kIf) && !op.Is(kLoop)) return false;
  const Values& fixed = op[op.Is(kIf) ? "operands" : "invariants"].values();
  bool changed = false;
  for (Block* block : op.blocks()) {
    auto input = block->inputs().end() - std::ssize(fixed);
    for (Value operand : fixed) {
      const Value inside = *input++;
      if (inside.num_uses() == 0 || !operand.producer() || !IsSource(*operand.producer())) continue;
      const InsertionScope scope(block->first_op(), operand.producer()->location());
      for (Op* user : inside.users()) on_use(*user);
      inside.ReplaceAllUsesWith(op.module().CreateCopy(*operand.producer(), {}).result());
      changed = true;
    }
  }
  return changed;
}

bool CopySourcesIntoBlocks(Module& module) {
  bool changed = false;
  // Outermost first, so that a constant reaches the innermost block.
  for (Op* op : std::views::reverse(module.body().AllOps()))
    changed |= CopySourcesIntoBlocks(*op, [](Op&) {});
  return changed;
}

}  // namespace frit::passes
