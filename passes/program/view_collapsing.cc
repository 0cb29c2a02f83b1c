#include <algorithm>

#include "frit/ir/primitives/views.h"
#include "frit/passes/support.h"

namespace frit::passes {
namespace {

Value SliceOfSlice(const Op& outer, const Op& inner) {
  const Sizes& sizes = outer.result().sizes();
  const Sizes inner_starts = OffsetsOf(inner);
  const Sizes outer_starts = OffsetsOf(outer);
  Sizes starts(sizes.size(), 0);
  Ints steps(sizes.size(), 1);
  // An axis of no elements may have any start, and one of a single element any step.
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (Same(sizes[axis], 0)) continue;
    const int64_t inner_step = Same(inner.result().sizes()[axis], 1) ? 0 : StepsOf(inner)[axis];
    starts[axis] = inner_starts[axis] + outer_starts[axis] * inner_step;
    if (!Same(sizes[axis], 1)) steps[axis] = StepsOf(outer)[axis] * inner_step;
  }
  return Slice(inner.operand(0), starts, sizes, steps);
}

// The operand of `concat` that `slice` picks out whole, or null.
Value PieceOfConcat(const Op& slice, const Op& concat) {
  // Each of a wide concat's slices would search it.
  constexpr int kMaxPieces = 64;
  if (concat.num_operands() > kMaxPieces || StepsOf(slice) != Ints(slice.result().rank(), 1)) {
    return {};
  }
  const int64_t axis = AxisOf(concat);
  Size start = OffsetsOf(slice)[axis];
  for (Value piece : concat.operands()) {
    if (Same(start, 0) && Same(piece.symbolic_type(), slice.result().symbolic_type())) return piece;
    start -= piece.dim(axis);
  }
  return {};
}

// Whether the op only moves or adds axes of one element, which costs no copy as a reshape.
bool IsReshapeInDisguise(const Op& op) {
  if (op.Is(kBroadcastTo))
    return Same(op.result().numel(), op.operand(0).numel()) && !op.result().is_empty();
  if (!op.Is(kTranspose)) return false;
  Ints axes = AxesOf(op);
  std::erase_if(axes, [&](int64_t axis) { return Same(op.operand(0).dim(axis), 1); });
  return std::ranges::is_sorted(axes);
}

// Null if the op stays.
Value Collapsed(const Op& op) {
  if (!op.Has(kMovesElements) || op.num_operands() != 1) return {};
  if (const Op* inner = op.operand(0).ProducerIf(op.name())) {
    if (op.Is(kReshape)) return Reshape(inner->operand(0), op.result().sizes());
    if (op.Is(kBroadcastTo)) return BroadcastTo(inner->operand(0), op.result().sizes());
    if (op.Is(kSlice)) return SliceOfSlice(op, *inner);
  }
  if (const Op* concat = op.operand(0).ProducerIf(kConcat); concat && op.Is(kSlice)) {
    return PieceOfConcat(op, *concat);
  }
  return IsReshapeInDisguise(op) ? Reshape(op.operand(0), op.result().sizes()) : Value();
}

bool CollapseViews(Op& op, Rewriter& rewriter) {
  const Value collapsed = Collapsed(op);
  if (collapsed) Forward(op, {collapsed}, rewriter);
  return static_cast<bool>(collapsed);
}

const bool kRegistered =
    RegisterRule("ViewCollapsing", PassKind::kProgram,
                 "Composes chains of reshapes, of slices and of broadcasts.", CollapseViews);

}  // namespace
}  // namespace frit::passes
