// Cuts the forward pass into segments where little crosses from one to the next. The backward pass
// computes the earlier segments again, one at a time, from what crosses.

#include <algorithm>
#include <numbers>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "frit/hlir/graph.h"
#include "frit/passes/graph/saved_values.h"
#include "frit/passes/support.h"

namespace frit::passes {
namespace {

constexpr int64_t kMegabyte = 1'000'000;
// Saving less than this is cheaper than one more kernel.
constexpr int64_t kLeastBytes = 4 << 10;
// The backward pass holds about this many values as large as the largest, besides the saved ones.
constexpr int64_t kWorkingValues = 4;

// A value that the forward pass computes and that takes memory of its own. Positions are those of
// the forward pass's ops.
struct Computed {
  Value value;
  int64_t bytes;
  size_t position;
  size_t last_forward_use;
  bool is_saved = false;
  // Whether it is held in any case, or cannot be computed twice.
  bool is_pinned = false;
};

struct Plan {
  // The ends of the segments that are computed again, in order.
  std::vector<size_t> ends;
  int64_t peak = INT64_MAX;
};

class Recomputer {
 public:
  Recomputer(std::span<Op* const> forward, std::span<Op* const> backward)
      : forward_(forward), backward_(backward) {
    for (size_t position = 0; position < forward.size(); ++position) {
      const Op& op = *forward[position];
      if (IsFreeView(op) || hlir::IsData(op)) continue;
      for (Value operand : op.operands()) {
        if (Computed* read = Find(operand)) read->last_forward_use = position;
      }
      for (Value result : op.results()) {
        numbers_[result] = computed_.size();
        const int64_t bytes = result.symbolic_type().num_bytes().hint();
        computed_.push_back({result, bytes, position, position, false,
                             op.HasWithin(kHasEffects) || !op.blocks().empty() || IsFused(op) ||
                                 bytes < kLeastBytes || result.IsReturned()});
      }
    }
    for (const Op* op : backward) {
      for (Value operand : op->operands()) {
        Computed* read = Find(operand);
        if (read == nullptr) continue;
        read->is_saved = true;
        read->is_pinned |= op->Is(kAssign);
      }
    }
    crossing_.resize(forward.size() + 1);
    saved_before_.resize(forward.size() + 1);
    for (const Computed& each : computed_) {
      crossing_[each.position + 1] += each.bytes;
      crossing_[each.last_forward_use + 1] -= each.bytes;
      if (!each.is_saved) continue;
      saved_before_[each.position + 1] += each.bytes;
      if (largest_ == nullptr || each.bytes > largest_->bytes) largest_ = &each;
    }
    for (Ints* running : {&crossing_, &saved_before_})
      std::partial_sum(running->begin(), running->end(), running->begin());
  }

  bool has_saved_values() const { return largest_ != nullptr; }
  // What grows with the batch as the peak does.
  Size gauge() const { return largest_->value.numel(); }

  // The one that computes least again and fits, or else the smallest.
  Plan Choose(int64_t budget) const {
    Plan best{{}, PeakOf({})};
    const auto cost = [&](const Plan& plan) {
      const bool fits = plan.peak <= budget;
      return std::pair(!fits, !fits               ? plan.peak
                              : plan.ends.empty() ? 0
                                                  : static_cast<int64_t>(plan.ends.back()));
    };
    constexpr double kMostSegments = 128;
    for (double count = 1.5; count <= kMostSegments; count *= std::numbers::sqrt2) {
      const std::vector<size_t> all =
          Cuts(static_cast<int64_t>(static_cast<double>(saved_before_.back()) / count));
      for (Plan plan; plan.ends.size() < all.size();) {
        plan.ends.push_back(all[plan.ends.size()]);
        plan.peak = PeakOf(plan.ends);
        if (cost(plan) < cost(best)) best = plan;
        if (plan.peak <= budget) break;
      }
    }
    return best;
  }

  void Apply(const std::vector<size_t>& ends) {
    std::vector<Op*> leftovers;
    for (Op* op : backward_) {
      const InsertionScope scope(*op);
      for (int index = 0; index < op->num_operands(); ++index) {
        const Value operand = op->operand(index);
        if (!IsDropped(Find(operand), ends)) continue;
        op->SetOperand(index, Again(operand, ends));
        leftovers.push_back(operand.producer());
      }
    }
    for (Op* op : leftovers) {
      if (!op->is_erased()) EraseIfDead(*op);
    }
  }

 private:
  Computed* Find(Value value) {
    const auto found = numbers_.find(BehindFreeViews(value));
    return found == numbers_.end() ? nullptr : &computed_[found->second];
  }

  static size_t SegmentOf(size_t position, const std::vector<size_t>& ends) {
    return std::ranges::upper_bound(ends, position) - ends.begin();
  }

  static bool IsDropped(const Computed* each, const std::vector<size_t>& ends) {
    if (each == nullptr || each->is_pinned) return false;
    const size_t segment = SegmentOf(each->position, ends);
    return segment < ends.size() && each->last_forward_use < ends[segment];
  }

  // Each segment saves from half of `bytes` to all of them, and ends where least crosses.
  std::vector<size_t> Cuts(int64_t bytes) const {
    std::vector<size_t> ends;
    for (size_t start = 0; saved_before_.back() - saved_before_[start] > bytes;) {
      const auto first_past = [&](int64_t more) {
        return std::ranges::upper_bound(saved_before_, saved_before_[start] + more) -
               saved_before_.begin();
      };
      const int64_t first = first_past(bytes / 2);
      start = std::min_element(crossing_.begin() + first,
                               crossing_.begin() + std::max(first + 1, first_past(bytes))) -
              crossing_.begin();
      ends.push_back(start);
    }
    return ends;
  }

  // When the backward pass reaches a segment, it has freed what the later ones saved.
  int64_t PeakOf(const std::vector<size_t>& ends) const {
    Ints kept(ends.size() + 1);
    Ints repeated(ends.size() + 1);
    for (const Computed& each : computed_) {
      const size_t segment = SegmentOf(each.position, ends);
      const bool feeds_repeat = segment < ends.size() && each.last_forward_use >= ends[segment];
      if (each.is_saved || feeds_repeat)
        (IsDropped(&each, ends) ? repeated : kept)[segment] += each.bytes;
    }
    int64_t peak = 0;
    int64_t held = 0;
    for (size_t segment = 0; segment < kept.size(); ++segment)
      peak = std::max(peak, (held += kept[segment]) + repeated[segment]);
    return peak + kWorkingValues * largest_->bytes;
  }

  // Copies, in order, the ops that `wanted` needs and that have no copy yet.
  Value Again(Value wanted, const std::vector<size_t>& ends) {
    const auto lacks = [&](Value value) {
      return IsDropped(Find(value), ends) && !copies_.contains(value);
    };
    for (Values pending = {wanted}; !pending.empty();) {
      const Value value = pending.back();
      if (!lacks(value)) {
        pending.pop_back();
        continue;
      }
      const Op& op = *value.producer();
      Values operands = op.operands();
      if (const auto missing = std::ranges::find_if(operands, lacks); missing != operands.end()) {
        pending.push_back(*missing);
        continue;
      }
      for (Value& operand : operands) {
        if (IsDropped(Find(operand), ends)) operand = copies_.at(operand);
      }
      for (Value result : op.module().CreateCopy(op, operands).results())
        copies_[op.result(result.index())] = result;
    }
    return copies_.at(wanted);
  }

  std::span<Op* const> forward_;
  std::span<Op* const> backward_;
  std::vector<Computed> computed_;
  absl::flat_hash_map<Value, size_t> numbers_;
  const Computed* largest_ = nullptr;
  // By position: the bytes that earlier ops leave for this one or later ones, and those that they
  // leave for the backward pass.
  Ints crossing_;
  Ints saved_before_;
  absl::flat_hash_map<Value, Value> copies_;
};

bool Run(Module& module, const PassContext& context) {
  const TwoPasses passes(module.body());
  Recomputer recomputer(passes.forward, passes.backward);
  if (!recomputer.has_saved_values()) return false;
  const int64_t megabytes = std::min(context.memory_budget.value_or(0), INT64_MAX / kMegabyte);
  const int64_t budget = megabytes * kMegabyte;
  const Size gauge = recomputer.gauge();
  // With symbols the plan leaves room, so that a slightly larger batch needs no other.
  Plan plan = recomputer.Choose(gauge.is_static() ? budget : budget / 3 * 2);
  if (plan.peak < budget) {
    const double room = static_cast<double>(budget) / static_cast<double>(plan.peak);
    const double most = std::min<double>(room * static_cast<double>(gauge.hint()), kMaxElements);
    Require(gauge <= static_cast<int64_t>(most), "the plan does not fit its own budget");
  }
  context.note(
      absl::StrCat(plan.ends.size(), " segments, about ", CeilDiv(plan.peak, kMegabyte), " MB"));
  recomputer.Apply(plan.ends);
  return !plan.ends.empty();
}

const bool kRegistered = RegisterPass(
    {.name = "RecomputeForMemory",
     .kind = PassKind::kGraph,
     .description =
         "Has a backward pass compute segments of the forward pass again, to fit a budget.",
     .run = Run});

}  // namespace
}  // namespace frit::passes
