#include "frit/frontend/ops/copying.h"

#include <algorithm>

namespace frit::aten {

void Pair(const Values& originals, const Values& counterparts, Copies& copies) {
  for (size_t index = 0; index < originals.size(); ++index) {
    copies[originals[index]] = counterparts[index];
  }
}

Values CopiesOf(Values originals, const Copies& copies) {
  for (Value& value : originals) value = copies.at(value);
  return originals;
}

void CopyOps(std::span<Op* const> ops, Module& module, Copies& copies) {
  for (const Op* op : ops) {
    Pair(op->results(), module.CreateCopy(*op, CopiesOf(op->operands(), copies)).results(), copies);
  }
}

std::vector<Op*> OpsNeededFor(const Block& block, const Values& wanted,
                              const absl::flat_hash_set<Value>& given) {
  absl::flat_hash_set<Value> needed(wanted.begin(), wanted.end());
  const auto is_missing = [&](Value value) {
    return needed.contains(value) && !given.contains(value);
  };
  std::vector<Op*> ops;
  for (Op* op = block.return_op().previous(); op != nullptr; op = op->previous()) {
    if (std::ranges::none_of(op->results(), is_missing)) continue;
    ops.push_back(op);
    for (Value operand : op->operands()) needed.insert(operand);
  }
  std::ranges::reverse(ops);
  return ops;
}

}  // namespace frit::aten
