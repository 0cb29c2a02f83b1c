#include <algorithm>
#include <queue>

#include "absl/container/flat_hash_map.h"
#include "frit/hlir/backend.h"
#include "frit/passes/graph/fusion.h"
#include "frit/passes/graph/size_tables.h"
#include "frit/passes/sizes.h"
#include "frit/passes/support.h"

namespace frit::passes {
namespace {

using namespace fusion;

struct Member {
  Op* op;
  // It has users outside the group too, so the group takes a copy.
  bool is_shared;
};

// Grows each group backwards from its one output, over producers that nothing else needs. Such a
// group can always run where its last op did, so there is no cycle to look for.
class BlockFuser {
 public:
  BlockFuser(Block& block, const Target& target)
      : backend_(hlir::GetBackend(target.key)), target_(target), ops_(block.ops()), tables_(block) {
    positions_.reserve(ops_.size());
    for (Op* op : ops_) positions_.emplace(op, positions_.size());
  }

  void Run(int& next_group) {
    for (auto root = ops_.rbegin(); root != ops_.rend(); ++root) {
      if ((*root)->group() != kNoGroup) continue;
      const GuardCause cause = Blame(**root);
      // Asking the backend takes time in proportion to the group, and it seldom refuses an
      // elementwise op or a view. So those are first taken on trust.
      std::vector<Member> members = Grow(**root, /*asks_about_each=*/false);
      if (members.size() > 1 && !IsAccepted(members))
        members = Grow(**root, /*asks_about_each=*/true);
      Gather(members, next_group++);
    }
  }

 private:
  // The root comes first, and each producer after all of its users.
  std::vector<Member> Grow(Op& root, bool asks_about_each) const {
    std::vector<Member> members = {{&root, false}};
    if (!IsFusible(root)) return members;
    std::priority_queue<size_t> candidates;
    absl::flat_hash_map<const Op*, int64_t> uses_that_move;
    const auto offer_producers = [&](const Member& member) {
      for (int index = 0; index < member.op->num_operands(); ++index) {
        const Op* producer = member.op->operand(index).producer();
        if (producer == nullptr || !IsFusible(*producer) || producer->group() != kNoGroup) continue;
        const auto [uses, is_new] = uses_that_move.try_emplace(producer, 0);
        if (is_new) candidates.push(positions_.at(producer));
        if (!member.is_shared) ++uses->second;
      }
    };

    offer_producers(members[0]);
    for (int computing_ops = 1; !candidates.empty() && members.size() < kMaxOps;) {
      Op& op = *ops_[candidates.top()];
      candidates.pop();
      const bool is_shared = uses_that_move.at(&op) < op.result().num_uses();
      if (!IsFreeToRepeat(op) && (is_shared || computing_ops == kMaxComputingOps)) continue;
      const auto dwarfs_it = [&](const Member& member) { return tables_.Dwarfs(*member.op, op); };
      if (!IsFreeToRepeat(op) && tables_.Has(op) && std::ranges::any_of(members, dwarfs_it))
        continue;
      members.push_back({&op, is_shared});
      if ((asks_about_each || Reduces(op)) && !IsAccepted(members)) {
        members.pop_back();
        continue;
      }
      if (!IsFreeToRepeat(op)) ++computing_ops;
      offer_producers(members.back());
    }
    return members;
  }

  bool IsAccepted(const std::vector<Member>& members) const {
    std::vector<Op*> ops;
    for (auto member = members.rbegin(); member != members.rend(); ++member)
      ops.push_back(member->op);
    hlir::Group group = hlir::MakeGroup(std::move(ops));
    group.outputs = members[0].op->results();
    return backend_.Accepts(group, target_);
  }

  static void Gather(const std::vector<Member>& members, int group) {
    Op& root = *members[0].op;
    const InsertionScope scope(root);
    absl::flat_hash_map<Value, Value> copies;
    for (auto member = members.rbegin(); member != members.rend(); ++member) {
      Op* op = member->op;
      if (member->is_shared) {
        op = &root.module().CreateCopy(*op, op->operands());
        copies[member->op->result()] = op->result();
      }
      op->MoveBefore(root);
      op->set_group(group);
      for (int index = 0; index < op->num_operands(); ++index) {
        const auto copy = copies.find(op->operand(index));
        if (copy != copies.end()) op->SetOperand(index, copy->second);
      }
    }
  }

  const hlir::Backend& backend_;
  const Target& target_;
  const std::vector<Op*> ops_;
  const SizeTables tables_;
  absl::flat_hash_map<const Op*, size_t> positions_;
};

bool FuseOps(Module& module, const PassContext& context) {
  const int first_group = FirstUnusedGroup(module);
  int next_group = first_group;
  for (Block* block : module.body().AllBlocks()) BlockFuser(*block, context.target).Run(next_group);
  return next_group > first_group;
}

const bool kRegistered = RegisterPass(
    {.name = "OpFusionPass",
     .kind = PassKind::kGraph,
     .description =
         "Groups producers with their consumer, as far as the target can make one kernel.",
     .run = FuseOps});

}  // namespace
}  // namespace frit::passes
