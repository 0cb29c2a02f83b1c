#include "frit/ir/core/rewriter.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "frit/ir/error.h"
#include "frit/ir/process/interruption.h"

namespace frit {
namespace {

void EraseDead(std::vector<Op*> candidates) {
  while (!candidates.empty()) {
    Op* op = candidates.back();
    candidates.pop_back();
    if (op == nullptr || op->is_erased() || !op->IsUnused() || op->HasWithin(kHasEffects)) continue;
    for (Value operand : op->operands()) candidates.push_back(operand.producer());
    op->Erase();
  }
}

}  // namespace

void EraseIfDead(Op& op) { EraseDead({&op}); }

void Rewriter::Replace(Op& op, const Values& replacements) {
  for (Value result : op.results())
    std::ranges::copy(result.users(), std::back_inserter(worklist_));
  std::vector<Op*> candidates;
  for (Value operand : op.operands()) candidates.push_back(operand.producer());
  for (Value replacement : replacements) candidates.push_back(replacement.producer());
  op.ReplaceWith(replacements);
  EraseDead(std::move(candidates));
}

bool ApplyRule(Module& module, const std::function<bool(Op&, Rewriter&)>& rule) {
  std::vector<Op*> stack = module.body().AllOps();
  std::ranges::reverse(stack);
  // Filled at the first rewrite, which most sweeps never reach.
  absl::flat_hash_set<const Op*> queued;
  // Far above what any decomposition needs, so that only a rule that never settles gets there.
  int64_t rewrites_left = 1000 * (std::ssize(stack) + 100);
  bool changed = false;
  while (!stack.empty()) {
    CheckInterruption();
    Op& op = *stack.back();
    stack.pop_back();
    if (changed) queued.erase(&op);
    if (op.is_erased() || op.Is(kReturn)) continue;

    const int64_t ops_before = module.num_ops_created();

    Rewriter rewriter;
    {
      const InsertionScope scope(op);
      const GuardCause cause(GuardCause::kOp, op.def().name(), op.location().text());
      if (!rule(op, rewriter)) continue;
    }
    if (!std::exchange(changed, true)) {
      queued.reserve(stack.size());
      queued.insert(stack.begin(), stack.end());
    }
    if (--rewrites_left == 0) Fail("a rewrite keeps firing on ", op.Describe());
    for (int64_t index = module.num_ops_created(); index-- > ops_before;) {
      rewriter.Revisit(module.created_op(index));
    }
    for (Op* next : rewriter.worklist_) {
      if (queued.insert(next).second) stack.push_back(next);
    }
  }
  return changed;
}

}  // namespace frit
