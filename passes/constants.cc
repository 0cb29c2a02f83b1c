#include "frit/passes/constants.h"

#include <algorithm>
#include <ranges>

#include "absl/container/flat_hash_map.h"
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

bool DropUnreadConstants(Op& op, Rewriter& rewriter) {
  if (!op.Is(kIf)) return false;
  const Values& operands = op["operands"].values();
  Ints kept;
  Values kept_operands;
  for (int64_t index = 0; index < std::ssize(operands); ++index) {
    const auto reads = [=](const Block* block) { return block->inputs()[index].num_uses() > 0; };
    if (operands[index].ProducerIf(kConstant) && std::ranges::none_of(op.blocks(), reads)) continue;
    kept.push_back(index);
    kept_operands.push_back(operands[index]);
  }
  if (kept.size() == operands.size()) return false;
  Module& module = op.module();
  std::vector<Block*> blocks;
  for (const Block* old : op.blocks()) {
    Block& block = *blocks.emplace_back(&module.NewBlock());
    absl::flat_hash_map<Value, Value> copies;
    for (const int64_t index : kept) {
      const Value input = old->inputs()[index];
      copies[input] = block.AddInput(input.symbolic_type(), input.name());
    }
    const auto copied = [&](Values values) {
      for (Value& value : values) value = copies.at(value);
      return values;
    };
    for (const Op* inner : old->ops()) {
      const InsertionScope scope(block, inner->location());
      const Op& copy = module.CreateCopy(*inner, copied(inner->operands()));
      for (const Value result : inner->results()) copies[result] = copy.result(result.index());
    }
    block.SetResults(copied(old->results()));
  }
  rewriter.Replace(op, module.Create(op.def(), {op.operand(0), kept_operands}, blocks).results());
  return true;
}

}  // namespace frit::passes
