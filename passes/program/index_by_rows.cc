#include <algorithm>

#include "frit/ir/primitives/support.h"
#include "frit/ir/primitives/views.h"
#include "frit/passes/support.h"

namespace frit::passes {
namespace {

// Whether its elements are known to be equal along the last axis.
bool IsSameAlongRows(Value x, int depth = 8) {
  if (x.rank() == 0 || Same(x.dim(-1), 1) || FillValueOf(x)) return true;
  const Op* op = x.producer();
  if (op == nullptr || depth == 0 || !(op->Is(kBroadcastTo) || IsElementwisePrimitive(*op)) ||
      op->Has(kRandom))
    return false;
  return std::ranges::all_of(op->operands(),
                             [&](Value operand) { return IsSameAlongRows(operand, depth - 1); });
}

// Whether each element is its position along the last axis.
bool CountsAlongRows(Value x) {
  const Size length = x.dim(-1);
  while (x.ProducerIf(kBroadcastTo) != nullptr || x.ProducerIf(kReshape) != nullptr) {
    x = x.producer()->operand(0);
    if (x.rank() == 0 || !Same(x.dim(-1), length)) return false;
  }
  return x.ProducerIf(kArange) != nullptr;
}

// Follows the ops that `IsSameAlongRows` does, so that the next axis can be examined in turn.
Value FirstOfEachRow(Value x) {
  if (x.rank() == 0) return x;
  const Sizes shape(x.sizes().begin(), x.sizes().end() - 1);
  if (Same(x.dim(-1), 1)) {
    const Op* view = x.ProducerIf(kReshape);
    return Reshape(view ? view->operand(0) : x, shape);
  }
  if (const std::optional<Scalar> filler = FillValueOf(x))
    return Fill(x.module(), shape, *filler, x.dtype());
  const Op& op = *x.producer();
  Values operands = op.operands();
  std::ranges::transform(operands, operands.begin(), FirstOfEachRow);
  return BroadcastTo(
      op.Is(kBroadcastTo) ? operands[0] : Recreate(op, operands, x.module()).result(), shape);
}

bool IndexByRows(Op& op, Rewriter& rewriter) {
  if (!op.Is(kScatter)) return false;
  const Value x = op.operand(0);
  Values indices = IndicesOf(op);
  Ints axes = AxesOf(op);
  if (indices.size() < 2 || indices[0].rank() == 0) return false;
  // The axis that is no longer indexed must come first among the others.
  const Value counting = indices.back();
  const int64_t axis = axes.back();
  const Ints others = primitives::OtherAxes(axes, x.rank());
  indices.pop_back();
  axes.pop_back();
  if ((!others.empty() && others[0] < axis) || !Same(counting.dim(-1), x.dim(axis)) ||
      !KnownAtMost(2, x.dim(axis)) || !CountsAlongRows(counting) ||
      !std::ranges::all_of(indices, [](Value each) { return IsSameAlongRows(each); })) {
    return false;
  }
  std::ranges::transform(indices, indices.begin(), FirstOfEachRow);
  rewriter.Replace(op,
                   Call(op.module(), kScatter, {x, indices, axes, op["updates"], op["combine"]}));
  return true;
}

const bool kRegistered = RegisterRule(
    "IndexByRows", PassKind::kProgram,
    "Makes a scatter whose index repeats along the last axes move whole rows.", IndexByRows);

}  // namespace
}  // namespace frit::passes
