#include <algorithm>
#include <limits>

#include "absl/container/flat_hash_map.h"
#include "frit/hlir/backend.h"
#include "frit/passes/graph/fusion.h"
#include "frit/passes/graph/size_tables.h"
#include "frit/passes/pass.h"
#include "frit/passes/sizes.h"

namespace frit::passes {
namespace {

using namespace fusion;
using hlir::Group;

// These keep the pass linear on a value that has very many users.
constexpr int64_t kMaxUsesToInspect = 32;
constexpr size_t kSiblingsToTry = 3;

int64_t CountComputingOps(const Group& group) {
  return std::ranges::count_if(group.ops, [](const Op* op) { return !IsFreeToRepeat(*op); });
}

bool HasReduction(const Group& group) {
  return std::ranges::any_of(group.ops, [](const Op* op) { return Reduces(*op); });
}

int64_t TotalBytes(const Values& values) {
  int64_t bytes = 0;
  for (Value value : values) bytes += EstimatedBytes(value);
  return bytes;
}

// The cost model is memory traffic: a merge must save a read of some tensor. Groups are known by
// their slot, which is their place in the block's order. Two merge in the slot of either one, and
// only if the other can move there, so no merge makes a cycle.
class BlockMerger {
 public:
  BlockMerger(Block& block, const Target& target)
      : backend_(hlir::GetBackend(target.key)),
        target_(target),
        tables_(block),
        groups_(hlir::GroupsOf(block)) {
    for (int slot = 0; slot < std::ssize(groups_); ++slot) Settle(slot);
    slots_[&block.return_op()] = std::numeric_limits<int>::max();
    if (const Op* first = block.FirstBackwardOp()) first_backward_slot_ = slots_.at(first);
  }

  bool Run() {
    bool changed = false;
    for (int first = 0; first < std::ssize(groups_); ++first) {
      if (!IsMergeable(first)) continue;
      const GuardCause cause = Blame(*groups_[first].ops.back());
      int slot = first;
      while (MergeWithAnEarlierGroup(slot)) changed = true;
      for (Value input : groups_[slot].inputs) {
        std::vector<const Op*>& readers = latest_readers_[input];
        if (readers.size() == kSiblingsToTry) readers.erase(readers.begin());
        readers.push_back(groups_[slot].ops.back());
      }
    }
    for (int slot = static_cast<int>(groups_.size()); slot-- > 0;)
      changed |= RecomputeInConsumers(slot);
    return changed;
  }

 private:
  void Settle(int slot) {
    for (const Op* op : groups_[slot].ops) slots_[op] = slot;
  }

  // Data is at hand from the start.
  int SlotOf(const Op* op) const { return op == nullptr || hlir::IsData(*op) ? -1 : slots_.at(op); }

  // A group of views alone may yet become free, and one with effects must stay where it is.
  bool IsMergeable(int slot) const {
    if (slot < 0 || slot >= std::ssize(groups_)) return false;
    const Group& group = groups_[slot];
    return !group.outputs.empty() && CountComputingOps(group) > 0 &&
           std::ranges::all_of(group.ops, [](const Op* op) {
             return op->group() != kNoGroup && IsFusible(*op) && !op->Has(kHasEffects);
           });
  }

  bool MergeWithAnEarlierGroup(int& slot) {
    int64_t largest_input = 0;
    for (Value input : groups_[slot].inputs)
      largest_input = std::max(largest_input, EstimatedElements(input));
    std::vector<int> candidates;
    for (Value input : groups_[slot].inputs) {
      candidates.push_back(SlotOf(input.producer()));
      // Siblings that share only a small input save nothing.
      if (EstimatedElements(input) < largest_input) continue;
      for (const Op* reader : latest_readers_[input]) candidates.push_back(SlotOf(reader));
    }
    std::ranges::sort(candidates, std::greater());
    candidates.erase(std::unique(candidates.begin(), candidates.end()), candidates.end());
    for (int earlier : candidates) {
      if (earlier >= slot || !IsMergeable(earlier)) continue;
      const bool sinks = CanSink(earlier, slot);
      if (!sinks && !CanRise(slot, earlier)) continue;
      std::optional<Group> merged = Joined(groups_[earlier], groups_[slot]);
      if (!merged || !backend_.Accepts(*merged, target_)) continue;
      if (sinks) {
        for (Op* op : groups_[earlier].ops) op->MoveBefore(*groups_[slot].ops.front());
      } else {
        Rise(groups_[slot], groups_[earlier]);
      }
      groups_[earlier] = groups_[slot] = {};
      if (!sinks) slot = earlier;
      for (Op* op : merged->ops) op->set_group(merged->ops.back()->group());
      groups_[slot] = *std::move(merged);
      Settle(slot);
      return true;
    }
    return false;
  }

  bool CanSink(int from, int to) const {
    return std::ranges::all_of(groups_[from].outputs, [&](Value output) {
      return output.num_uses() <= kMaxUsesToInspect &&
             std::ranges::all_of(output.users(), [&](const Op* user) {
               return SlotOf(user) == from || SlotOf(user) >= to;
             });
    });
  }

  bool CanRise(int from, int to) const {
    // Its outputs would have to be saved from the forward pass, and an update would precede a
    // check.
    if (to < first_backward_slot_ && first_backward_slot_ <= from) return false;
    return std::ranges::all_of(groups_[from].inputs,
                               [&](Value input) { return SlotOf(input.producer()) <= to; });
  }

  static void Rise(const Group& group, const Group& to) {
    Op& after = *to.ops.back()->next();
    if (&after != group.ops.front()) {
      for (Op* op : group.ops) op->MoveBefore(after);
    }
    // To the block's start, because the data may have earlier users.
    for (Value input : group.inputs) {
      if (input.producer() != nullptr && hlir::IsData(*input.producer())) {
        input.producer()->MoveBefore(input.block().first_op());
      }
    }
  }

  bool MakesTableFor(const Group& group, const Group& other) const {
    return std::ranges::any_of(group.outputs, [&](Value output) {
      const Op& table = *output.producer();
      return tables_.Has(table) && std::ranges::any_of(other.ops, [&](const Op* op) {
               return tables_.Dwarfs(*op, table);
             });
    });
  }

  std::optional<Group> Joined(const Group& first, const Group& second) const {
    if (first.ops.size() + second.ops.size() > kMaxOps ||
        CountComputingOps(first) + CountComputingOps(second) > kMaxComputingOps ||
        MakesTableFor(first, second) || MakesTableFor(second, first)) {
      return std::nullopt;
    }
    std::vector<Op*> ops = first.ops;
    ops.insert(ops.end(), second.ops.begin(), second.ops.end());
    return hlir::MakeGroup(std::move(ops));
  }

  // If its consumers each read a cheap group's inputs in place of its output, the output need not
  // be written. That pays where the inputs are hardly larger.
  bool RecomputeInConsumers(int slot) {
    constexpr int64_t kMaxRepeatedOps = 4;
    const Group& producer = groups_[slot];
    if (!IsMergeable(slot) || producer.outputs.size() != 1 || HasReduction(producer) ||
        CountComputingOps(producer) > kMaxRepeatedOps ||
        std::ranges::any_of(
            producer.ops, [](const Op* op) { return op->Has(kRandom) || op->Has(kPrefersF32); })) {
      return false;
    }
    const Value output = producer.outputs[0];
    const GuardCause cause = Blame(*output.producer());
    if (output.num_uses() > kMaxUsesToInspect ||
        4 * TotalBytes(producer.inputs) > 5 * TotalBytes({output}))
      return false;
    std::vector<int> consumers;
    for (const Op* user : output.users()) {
      if (SlotOf(user) != slot && std::ranges::count(consumers, SlotOf(user)) == 0)
        consumers.push_back(SlotOf(user));
    }
    for (int consumer : consumers) {
      if (!IsMergeable(consumer)) return false;
      std::optional<Group> merged = Joined(producer, groups_[consumer]);
      if (!merged) return false;
      merged->outputs = groups_[consumer].outputs;
      if (!backend_.Accepts(*merged, target_)) return false;
    }
    for (int consumer : consumers) CopyInto(producer, consumer);
    for (auto op = producer.ops.rbegin(); op != producer.ops.rend(); ++op) (*op)->Erase();
    groups_[slot] = {};
    return true;
  }

  void CopyInto(const Group& producer, int slot) {
    Op& front = *groups_[slot].ops.front();
    const InsertionScope scope(front);
    absl::flat_hash_map<Value, Value> copies;
    std::vector<Op*> ops;
    for (const Op* op : producer.ops) {
      ops.push_back(&front.module().CreateCopy(*op, op->operands()));
      ops.back()->set_group(front.group());
      copies[op->result()] = ops.back()->result();
    }
    ops.insert(ops.end(), groups_[slot].ops.begin(), groups_[slot].ops.end());
    for (Op* op : ops) {
      for (int index = 0; index < op->num_operands(); ++index) {
        const auto copy = copies.find(op->operand(index));
        if (copy != copies.end()) op->SetOperand(index, copy->second);
      }
    }
    groups_[slot] = hlir::MakeGroup(std::move(ops));
    Settle(slot);
  }

  const hlir::Backend& backend_;
  const Target& target_;
  const SizeTables tables_;
  std::vector<Group> groups_;
  int first_backward_slot_ = 0;
  absl::flat_hash_map<const Op*, int> slots_;
  absl::flat_hash_map<Value, std::vector<const Op*>> latest_readers_;
};

bool MergeGroups(Module& module, const PassContext& context) {
  bool changed = false;
  for (Block* block : module.body().AllBlocks())
    changed |= BlockMerger(*block, context.target).Run();
  return changed;
}

const bool kRegistered = RegisterPass(
    {.name = "FusionMergePass",
     .kind = PassKind::kGraph,
     .description =
         "Merges sibling groups and producers with consumers, and recomputes cheap ones.",
     .run = MergeGroups});

}  // namespace
}  // namespace frit::passes
