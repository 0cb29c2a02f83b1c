#include <algorithm>

#include "frit/ir/primitives/views.h"
#include "frit/passes/support.h"

namespace frit::passes {
namespace {

bool IsFillOf(Value value, double number) {
  return FillValueOf(value) == Scalar(number).CastTo(value.dtype());
}

// A slice that keeps its shape may still reverse or repeat.
bool StepsByOne(const Op& slice) {
  for (int64_t axis = 0; axis < slice.result().rank(); ++axis) {
    if (StepsOf(slice)[axis] != 1 && !KnownAtMost(slice.result().dim(axis), 1)) return false;
  }
  return true;
}

// Whether the op gives back its operand `index`, which has the result's type.
bool PassesOn(const Op& op, int index) {
  if (op.Is(kIdentity) || op.Is(kCast) || op.Is(kReshape) || op.Is(kBroadcastTo) || op.Is(kPad) ||
      op.Is(kConcat)) {
    return true;
  }
  if (op.Is(kTranspose)) return std::ranges::is_sorted(AxesOf(op));
  if (op.Is(kSlice)) return StepsByOne(op);
  if (op.Is(kMultiply)) return IsFillOf(op.operand(1 - index), 1);
  if (op.Is(kDivide)) return index == 0 && IsFillOf(op.operand(1), 1);
  // Adding 0.0 would turn -0.0 into 0.0.
  if (op.Is(kAdd)) return IsFillOf(op.operand(1 - index), -0.0);
  return op.Is(kSubtract) && index == 0 && IsFillOf(op.operand(1), 0.0);
}

bool RemoveIdentity(Op& op, Rewriter& rewriter) {
  if (op.results().size() != 1) return false;
  for (int index = 0; index < op.num_operands(); ++index) {
    const Value source = op.operand(index);
    if (!Same(source.symbolic_type(), op.result().symbolic_type()) || !PassesOn(op, index))
      continue;
    if (op.Is(kIdentity) && WouldAliasOutput(op.result(), source)) return false;
    Forward(op, {source}, rewriter);
    return true;
  }
  return false;
}

const bool kRegistered = RegisterRule("RemoveIdentity", PassKind::kProgram,
                                      "Drops ops that give back their operand.", RemoveIdentity);

}  // namespace
}  // namespace frit::passes
