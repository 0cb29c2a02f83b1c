// A user's own op, which Python computes in each run.

#include "absl/strings/match.h"
#include "frit/frontend/host_ops/host_ops.h"
#include "frit/frontend/import/pt2/nodes.h"

namespace frit::pt2 {

// The operands are the node's tensors and its symbolic numbers, in order.
void ImportCallBack(Scope& scope, const Node& node) {
  Values operands;
  for (size_t position = 0; position < node.num_inputs(); ++position) {
    const Json& argument = node.input(position);
    if (!IsSymbolic(argument) && !absl::StrContains(CaseOf(argument).first, "tensor")) continue;
    for (const Item& item : scope.ResolveAll(argument)) {
      if (item.alias != nullptr && item.alias->layout().is_complex)
        Unsupported("it takes complex numbers");
      if (item.alias != nullptr || item.is_number) operands.push_back(scope.ValueOf(item));
    }
  }
  const std::vector<const Json*> outputs = OutputsOf(node.json);
  Strings dtypes;
  Ints ranks;
  Sizes sizes;
  for (const Json* output : outputs) {
    if (IsSymbolic(*output) || NameOf(*output).empty()) Unsupported("it must return only tensors");
    const auto [type, layout, is_known] = scope.Recorded(NameOf(*output));
    if (!is_known) Unsupported("its result's shape depends on data");
    if (layout.is_complex) Unsupported("it gives complex numbers");
    dtypes.emplace_back(DTypeName(type.dtype));
    ranks.push_back(type.rank());
    sizes.insert(sizes.end(), type.shape.begin(), type.shape.end());
  }
  const Op& op = scope.module().Create(
      GetOp(frontend::kCallBack),
      {operands, node.target, Field(node.json, "inputs").dump(), dtypes, ranks, sizes});
  for (Value result : op.results()) scope.DefineTensor(NameOf(*outputs[result.index()]), result);
}

}  // namespace frit::pt2
