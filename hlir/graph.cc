#include "frit/hlir/graph.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::hlir {

Group MakeGroup(std::vector<Op*> ops) {
  Group group{.ops = std::move(ops)};
  const absl::flat_hash_set<const Op*> members(group.ops.begin(), group.ops.end());
  absl::flat_hash_map<Value, int64_t> uses_inside;
  for (const Op* op : group.ops) {
    for (int index = 0; index < op->num_operands(); ++index) {
      const Value operand = op->operand(index);
      if (uses_inside[operand]++ == 0 && !members.contains(operand.producer())) {
        group.inputs.push_back(operand);
      }
    }
  }
  for (const Op* op : group.ops) {
    for (Value result : op->results()) {
      if (result.num_uses() > uses_inside[result]) group.outputs.push_back(result);
    }
  }
  return group;
}

std::vector<Group> GroupsOf(const Block& block) {
  const std::vector<Op*> ops = block.ops();
  std::vector<Group> groups;
  for (auto first = ops.begin(); first != ops.end();) {
    const int id = (*first)->group();
    const auto end = std::find_if(
        first + 1, ops.end(), [&](const Op* op) { return id == kNoGroup || op->group() != id; });
    groups.push_back(MakeGroup({first, end}));
    first = end;
  }
  return groups;
}

bool IsData(const Op& op) { return op.Is(kConstant) || op.Is(kParameter); }

void CheckReadyToCompile(const Graph& graph) {
  for (const Op* op : graph.module().body().AllOps()) {
    const auto needs = [&](std::string_view problem, std::string_view pass) {
      Throw(absl::StatusCode::kFailedPrecondition,
            absl::StrCat(op->Describe(), " ", problem, ": the graph needs ", pass));
    };
    if (!op->def().is_implemented()) Unsupported(op->Describe(), " is not implemented");
    if (op->is_custom_call()) continue;
    if (op->def().is_composite()) needs("is a composite", "Decomposer");
    const auto is_narrower = [&](Value operand) {
      return !Same(operand.sizes(), op->result().sizes());
    };
    if (op->Has(kElementwise) && std::ranges::any_of(op->operands(), is_narrower)) {
      needs("broadcasts implicitly", "AutoBroadcast");
    }
  }
}

}  // namespace frit::hlir
