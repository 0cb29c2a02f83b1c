#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "frit/hlir/builtin_apis.h"
#include "frit/hlir/graph.h"
#include "frit/ir/strided/view.h"
#include "frit/passes/sizes.h"
#include "frit/passes/support.h"

namespace frit::passes {
namespace {

// Where a value's elements lie in one of its group's inputs.
struct Placement {
  Value source;
  SymbolicView view;
};

// One for each output, if the group only moves elements and each output is a contiguous piece.
std::optional<std::vector<Placement>> ContiguousPieces(const hlir::Group& group) {
  if (!std::ranges::all_of(group.ops, [](const Op* op) { return op->Has(kMovesElements); })) {
    return std::nullopt;
  }
  absl::flat_hash_map<Value, Placement> placements;
  for (Value input : group.inputs) placements[input] = {input, DenseView(input.sizes())};
  for (const Op* op : group.ops) {
    const Placement operand = placements.at(op->operand(0));
    const std::optional<SymbolicView> view =
        op->result().is_empty() ? DenseView(op->result().sizes()) : ViewThrough(*op, operand.view);
    if (!view) return std::nullopt;
    placements[op->result()] = {operand.source, *view};
  }
  std::vector<Placement> pieces;
  for (Value output : group.outputs) {
    pieces.push_back(placements.at(output));
    if (!IsContiguous(pieces.back().view)) return std::nullopt;
  }
  return pieces;
}

// A returned piece needs memory of its own, unless it is the whole of what a kernel writes.
void MarkContiguous(Op& op) {
  const Op* producer = op.operand(0).producer();
  const bool is_all_of_a_result = producer != nullptr && !hlir::IsData(*producer) &&
                                  Same(op.result().numel(), op.operand(0).numel());
  const bool copies = op.result().IsReturned() && !is_all_of_a_result;
  op.set_api(std::string(copies ? hlir::kMemcpyApi : hlir::kViewApi));
}

Value PieceOf(const Placement& piece, const Sizes& shape) {
  const Size total = piece.source.numel();
  const Size count = NumElements(shape);
  if (Same(count, total)) return Call(piece.source.module(), kReshape, {piece.source, shape});
  return Reshape(SliceAxis(Reshape(piece.source, {total}), 0, piece.view.offset, count), shape);
}

void ReplaceWithPieces(const hlir::Group& group, const std::vector<Placement>& pieces,
                       int& next_group) {
  const Op& last = *group.ops.back();
  Op& after = *last.next();
  const InsertionScope scope(after, last.location());
  for (size_t index = 0; index < pieces.size(); ++index) {
    group.outputs[index].ReplaceAllUsesWith(PieceOf(pieces[index], group.outputs[index].sizes()));
  }
  for (Op* op = last.next(); op != &after; op = op->next()) {
    op->set_group(next_group++);
    MarkContiguous(*op);
  }
  std::for_each(group.ops.rbegin(), group.ops.rend(), [](Op* op) { op->Erase(); });
}

bool OptimizeGroup(const hlir::Group& group, int& next_group) {
  Op& first = *group.ops[0];
  if (first.is_custom_call() || first.def().is_composite() || group.outputs.empty()) return false;
  const GuardCause cause = Blame(first);
  if (group.ops.size() == 1 && hlir::RepeatedByte(first)) {
    first.set_api(std::string(hlir::kMemsetApi));
    return true;
  }
  const std::optional<std::vector<Placement>> pieces = ContiguousPieces(group);
  if (!pieces) return false;
  group.ops.size() == 1 ? MarkContiguous(first) : ReplaceWithPieces(group, *pieces, next_group);
  return true;
}

bool Run(Module& module, const PassContext&) {
  int next_group = FirstUnusedGroup(module);
  bool changed = false;
  for (const Block* block : module.body().AllBlocks()) {
    // A rewrite changes the inputs of the groups after it.
    for (const hlir::Group& group : hlir::GroupsOf(*block)) {
      changed |= OptimizeGroup(hlir::MakeGroup(group.ops), next_group);
    }
  }
  return changed;
}

const bool kRegistered = RegisterPass(
    {.name = "SingleGroupOptimizePass",
     .kind = PassKind::kGraph,
     .description = "Turns a lone fill or copy into a memset, a memcpy or a free view.",
     .run = Run});

}  // namespace
}  // namespace frit::passes
