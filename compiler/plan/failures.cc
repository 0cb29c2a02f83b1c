#include "frit/compiler/plan/failures.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "frit/ir/primitives/views.h"

namespace frit::compiler {
namespace {

// A value with the same set of elements, in whatever order and however often.
Value BehindViews(Value value) {
  for (const Op* op = value.producer(); op != nullptr; op = value.producer()) {
    const std::string_view name = op->def().name();
    if (name != kReshape && name != kBroadcastTo && name != kTranspose) break;
    value = op->operand(0);
  }
  return value;
}

// Indices, and the size of the axis that they pick along.
using Check = std::pair<Value, int64_t>;

std::vector<Check> ChecksOf(const Op& op, const SizeValues& sizes) {
  std::vector<Check> checks;
  for (Value indices : IndicesOf(op)) {
    const int64_t axis = AxesOf(op)[checks.size()];
    checks.emplace_back(BehindViews(indices), sizes(op.operand(0).dim(axis)));
  }
  return checks;
}

bool HoldsAlways(const Check& check, const SizeValues& sizes) {
  const auto& [indices, size] = check;
  if (indices.ProducerIf(kArange) != nullptr) return sizes(indices.dim(0)) <= size;
  const Op* constant = indices.ProducerIf(kConstant);
  return constant != nullptr &&
         std::ranges::all_of(DataOf(*constant).ToDoubles(), [&](double index) {
           return index >= 0 && index < static_cast<double>(check.second);
         });
}

// A kernel checks only the indices that it uses, and other ops may skip some of a gather's result.
bool UsesEveryIndex(const hlir::Group& group) {
  const Op& first = *group.ops[0];
  if (first.Is(kScatter)) return !first.operands().back().is_empty();
  absl::flat_hash_set<Value> gathered;
  const auto is_gathered = [&](Value value) { return gathered.contains(value); };
  for (const Op* op : group.ops) {
    const bool reads_gathered = std::ranges::any_of(op->operands(), is_gathered);
    if (!reads_gathered && !op->Is(kGather)) continue;
    if (op->Is(kSlice) || op->fusion_kind() == FusionKind::kContraction ||
        (op->Is(kGather) && is_gathered(op->operand(0)))) {
      return false;
    }
    for (Value result : op->results()) {
      if (result.is_empty()) return false;
      gathered.insert(result);
    }
  }
  return true;
}

bool HasChecks(const GroupKernel& kernel) {
  return !kernel.built.checks.empty() || !kernel.is_replayable;
}

template <typename Predicate>
bool AnyNestedOp(const Op& op, const Predicate& predicate) {
  return std::ranges::any_of(op.blocks(), [&](const Block* block) {
    return std::ranges::any_of(block->AllOps(), predicate);
  });
}

// `passed` has the checks of the kernels before this one, and gains those of this one.
bool CanFail(const GroupKernel& kernel, const SizeValues& sizes,
             absl::flat_hash_set<Check>& passed) {
  if (!HasChecks(kernel)) return false;
  std::vector<Check> checks;
  bool has_other_checks = !kernel.is_replayable;
  for (const Op* op : kernel.group.ops) {
    has_other_checks |= op->is_custom_call() || op->Has(kHasEffects);
    if (op->Is(kGather) || op->Is(kScatter))
      std::ranges::copy(ChecksOf(*op, sizes), std::back_inserter(checks));
  }
  const auto is_known = [&](const Check& check) {
    return passed.contains(check) || HoldsAlways(check, sizes);
  };
  const bool can_fail =
      has_other_checks || checks.empty() || !std::ranges::all_of(checks, is_known);
  if (UsesEveryIndex(kernel.group)) passed.insert(checks.begin(), checks.end());
  return can_fail;
}

}  // namespace

const Op* LastOpThatCanFail(const Block& body, const GroupKernels& kernels,
                            const SizeValues& sizes) {
  const auto has_checks = [&](const Op* op) {
    const auto found = kernels.find(op);
    return found != kernels.end() && HasChecks(found->second);
  };
  const Op* last = nullptr;
  absl::flat_hash_set<Check> passed;
  for (const Op* op : body.ops()) {
    const auto found = kernels.find(op);
    if (found != kernels.end() ? CanFail(found->second, sizes, passed)
                               : HasLoop(*op) || AnyNestedOp(*op, has_checks)) {
      last = op;
    }
  }
  return last;
}

bool HasLoop(const Op& op) {
  return op.Is(kLoop) || AnyNestedOp(op, [](const Op* nested) { return nested->Is(kLoop); });
}

}  // namespace frit::compiler
