#include <algorithm>

#include "frit/ir/primitives/views.h"
#include "frit/passes/support.h"

namespace frit::passes {
namespace {

// A rank-0 tensor yields to a tensor with axes in type promotion. So a composite is expanded only
// if all of its operands are, while primitives promote nothing.
bool ShouldExpand(const Op& op) {
  if (!op.Has(kElementwise) || op.is_custom_call() || op.results().size() != 1) return false;
  const auto num_scalars = std::ranges::count(op.operands(), 0, &Value::rank);
  return num_scalars > 0 && (!op.def().is_composite() || op.result().rank() == 0);
}

Value WithOneAxis(Value value) {
  if (value.rank() != 0) return value;
  if (const Op* reshape = value.ProducerIf(kReshape)) return Reshape(reshape->operand(0), {1});
  if (const Op* constant = value.ProducerIf(kConstant)) {
    return Constant(value.module(), DataOf(*constant).Reshaped({1}));
  }
  const std::optional<Scalar> fill = FillValueOf(value);
  return fill ? Fill(value.module(), {1}, *fill, value.dtype()) : Reshape(value, {1});
}

// A composite may insist on rank 0, or promote in a way of its own.
bool KeepsItsDTypeWhenExpanded(const Op& op) {
  // Only at rank 0 is an integer not first rounded to the half beside it.
  const auto is_other = [&](Value operand) { return operand.dtype() != op.result().dtype(); };
  if (IsHalf(op.result().dtype()) && std::ranges::any_of(op.operands(), is_other)) return false;
  Module scratch;
  for (Value operand : op.operands()) scratch.body().AddInput({operand.dtype(), {1}});
  const auto types =
      Guard([&] { return TypesOf(Recreate(op, scratch.body().inputs(), scratch).results()); });
  return types.ok() && *types == Types{{op.result().dtype(), {1}}};
}

bool ExpandZeroDim(Op& op, Rewriter& rewriter) {
  if (!ShouldExpand(op) || (op.def().is_composite() && !KeepsItsDTypeWhenExpanded(op))) {
    return false;
  }
  Values operands = op.operands();
  for (Value& operand : operands) operand = WithOneAxis(operand);
  rewriter.Replace(op, Reshape(Recreate(op, operands, op.module()).result(), op.result().sizes()));
  return true;
}

const bool kRegistered =
    RegisterRule("ExpandZeroDim", PassKind::kProgram,
                 "Gives elementwise ops shape [1] in place of rank 0.", ExpandZeroDim);

}  // namespace
}  // namespace frit::passes
