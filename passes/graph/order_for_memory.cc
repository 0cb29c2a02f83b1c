#include <algorithm>
#include <deque>

#include "absl/container/flat_hash_map.h"
#include "frit/frontend/collectives/collectives.h"
#include "frit/hlir/builtin_apis.h"
#include "frit/hlir/graph.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/passes/pass.h"
#include "frit/passes/sizes.h"

namespace frit::passes {
namespace {

// Such as the optimizer's scalars, which every update waits for.
constexpr int64_t kNegligibleBytes = 16 << 10;

bool IsView(const Op* op) { return op != nullptr && op->api() == hlir::kViewApi; }

// Keeps the given order, except that a group which needs no more memory than it frees runs as soon
// as it can.
class Orderer {
 public:
  explicit Orderer(Block& body) : body_(body), groups_(hlir::GroupsOf(body)) {
    waits_.resize(groups_.size());
    is_placed_.resize(groups_.size());
    for (size_t number = 0; number < groups_.size(); ++number) {
      const hlir::Group& group = groups_[number];
      const Op& first = *group.ops[0];
      if (IsView(&first)) owners_[first.result()] = OwnerOf(first.operand(0));
      if (first.Is(kLoop)) ++loops_left_;
      if (first.Is(kAssign)) parameters_[OwnerOf(first.operand(1))] = first.operand(0);
      for (Value input : group.inputs) {
        if (input.producer() != nullptr) ++waits_[number];
        uses_[input].groups.push_back(number);
        if (first.Is(kAssign)) continue;
        uses_[OwnerOf(input)].readers.push_back(number);
        ++uses_[OwnerOf(input)].reads_left;
      }
    }
  }

  bool Run() {
    const std::vector<Op*> before = body_.ops();
    const Op* first = body_.FirstBackwardOp();
    if (first == nullptr && parameters_.empty()) return false;
    // The forward pass keeps its order. A program that only updates state has no forward pass.
    size_t number = 0;
    while (first != nullptr && std::ranges::count(groups_[number].ops, first) == 0) Place(number++);
    for (size_t later = number; later < groups_.size(); ++later) candidates_.push_back(later);
    for (; number < groups_.size(); ++number) {
      for (; !candidates_.empty(); candidates_.pop_front()) {
        if (IsUrgent(candidates_.front())) Place(candidates_.front());
      }
      if (!is_placed_[number]) Place(number);
    }
    return body_.ops() != before;
  }

 private:
  struct Uses {
    std::vector<size_t> groups;
    // Of the value's memory, so through its views too.
    std::vector<size_t> readers;
    int64_t reads_left = 0;
  };

  Value OwnerOf(Value value) const {
    const auto found = owners_.find(value);
    return found == owners_.end() ? value : found->second;
  }

  int64_t ArenaBytes(Value value) const {
    const Op* producer = value.producer();
    const bool is_elsewhere = producer == nullptr || hlir::IsData(*producer) || IsView(producer) ||
                              parameters_.contains(value);
    return is_elsewhere ? 0 : EstimatedBytes(value);
  }

  bool IsUrgent(size_t number) {
    const hlir::Group& group = groups_[number];
    if (is_placed_[number] || waits_[number] > 0 ||
        std::ranges::any_of(group.ops, [](const Op* op) { return op->HasWithin(kHasEffects); })) {
      return false;
    }
    absl::flat_hash_map<Value, int64_t> own_reads;
    for (Value input : group.inputs) ++own_reads[OwnerOf(input)];
    int64_t growth = 0;
    for (const auto& [owner, count] : own_reads) {
      // Running now would wait for an exchange that could go on beside the other kernels.
      if (owner.producer() != nullptr && frontend::IsCollective(*owner.producer())) return false;
      if (uses_[owner].reads_left == count) growth -= ArenaBytes(owner);
    }
    for (Value output : group.outputs) {
      growth += ArenaBytes(output);
      // An update goes after the other readers of its parameter, so that it can be in place.
      const auto assigned = parameters_.find(output);
      if (assigned != parameters_.end() && loops_left_ > 0) {
        // Nor is anything updated in place before a loop.
        after_loops_.push_back(number);
        return false;
      }
      if (assigned != parameters_.end() &&
          uses_[assigned->second].reads_left > own_reads[assigned->second]) {
        return false;
      }
    }
    return growth <= kNegligibleBytes;
  }

  void Place(size_t number) {
    const hlir::Group& group = groups_[number];
    is_placed_[number] = true;
    for (Op* op : group.ops) op->MoveBefore(body_.return_op());
    for (Value output : group.outputs) {
      for (size_t user : uses_[output].groups) {
        if (--waits_[user] == 0) candidates_.push_back(user);
      }
    }
    if (group.ops[0]->Is(kLoop) && --loops_left_ == 0)
      std::ranges::copy(after_loops_, std::back_inserter(candidates_));
    if (group.ops[0]->Is(kAssign)) return;
    for (Value input : group.inputs) {
      Uses& uses = uses_[OwnerOf(input)];
      if (--uses.reads_left == 1) std::ranges::copy(uses.readers, std::back_inserter(candidates_));
    }
  }

  Block& body_;
  const std::vector<hlir::Group> groups_;
  // For each group, how many of its inputs are still to be made.
  std::vector<int> waits_;
  std::vector<bool> is_placed_;
  std::deque<size_t> candidates_;
  int loops_left_ = 0;
  std::vector<size_t> after_loops_;
  absl::flat_hash_map<Value, Uses> uses_;
  // The value whose memory each view is in.
  absl::flat_hash_map<Value, Value> owners_;
  // By the value that each is assigned.
  absl::flat_hash_map<Value, Value> parameters_;
};

const bool kRegistered = RegisterPass(
    {.name = "OrderForMemory",
     .kind = PassKind::kGraph,
     .description = "Runs each update, and whatever else frees memory, as early as it can.",
     .run = [](Module& module, const PassContext&) { return Orderer(module.body()).Run(); }});

}  // namespace
}  // namespace frit::passes
