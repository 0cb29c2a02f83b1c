#include "frit/passes/graph/size_tables.h"

#include <algorithm>

#include "frit/passes/graph/fusion.h"
#include "frit/passes/sizes.h"

namespace frit::passes::fusion {
namespace {

// A causal mask or a lookup by position takes fewer ops, and is as quick to compute as to read.
constexpr int kLeastCost = 4;

}  // namespace

SizeTables::SizeTables(const Block& block) {
  if (!block.module().has_symbols()) return;
  for (const Op* op : block.ops()) {
    if (op->results().size() != 1 || op->Is(kParameter) || op->Has(kRandom)) continue;
    const Values operands = op->operands();
    if (!std::ranges::all_of(operands, [&](Value value) { return costs_.contains(value); }))
      continue;
    int cost = IsFreeToRepeat(*op) || op->Is(kConstant) ? 0 : 1;
    for (Value operand : operands) cost += costs_.at(operand);
    // A kernel works out a single number before its loops.
    costs_[op->result()] = Same(op->result().numel(), 1) ? 0 : std::min(cost, kLeastCost);
  }
}

bool SizeTables::Has(const Op& op) const {
  const auto found = op.results().empty() ? costs_.end() : costs_.find(op.result());
  return found != costs_.end() && found->second == kLeastCost;
}

bool SizeTables::Dwarfs(const Op& op, const Op& table) const {
  return !op.results().empty() && !costs_.contains(op.result()) &&
         EstimatedElements(op.result()) / 2 >= EstimatedElements(table.result());
}

}  // namespace frit::passes::fusion
