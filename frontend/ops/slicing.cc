// Ops that take, replace, join or pad parts of a tensor, at positions that no data decides.

#include <algorithm>

#include "frit/frontend/ops/numbers.h"
#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

int64_t DimOf(const Op& op) {
  return NormalizeAxis(op["dim"].integer(), op["self"].value().rank());
}

// Evenly spaced positions along one axis.
struct Span {
  int64_t axis;
  Size start;
  Size size;
  int64_t step = 1;
};

Value Take(Value x, const Span& span) {
  return Narrow(x, span.axis, span.start, span.size, span.step);
}

// As Python slices.
Span Between(Value x, int64_t axis, const Argument& start, const Argument& end, int64_t step = 1) {
  Require(step > 0, "the step must be positive, not ", step);
  const Size length = x.dim(axis);
  const auto bound = [&](const Argument& given, Size otherwise) -> Size {
    if (given.is_none()) return otherwise;
    const Size index = given.size();
    // No axis is this long, which the range of a product of symbols does not show.
    if (KnownAtMost(kMaxElements, index)) return length;
    if (KnownAtMost(index, -kMaxElements)) return 0;
    return index < 0 ? Max(index + length, 0) : Min(index, length);
  };
  const Size first = bound(start, 0);
  const Size extent = bound(end, length) - first;
  if (!(MayBeEmpty(extent) && KnownAtMost(0, extent)) && extent <= 0) return {axis, first, 0, step};
  return {axis, first, step >= kMaxElements ? 1 : CeilDiv(extent, step), step};
}

Span SliceSpan(const Op& op) {
  return Between(op["self"].value(), DimOf(op), op["start"], op["end"], op["step"].integer());
}

Span SelectSpan(const Op& op) {
  const Size length = op["self"].value().dim(DimOf(op));
  const Size index = op["index"].size();
  Require(index >= -length && index < length, "index ", index,
          " is out of range for an axis of size ", length);
  return {DimOf(op), index < 0 ? index + length : index, 1};
}

Value TakeOne(Value x, const Span& span) {
  return Reshape(Take(x, span), Spliced(x.sizes(), span.axis, span.axis + 1, {}));
}

Value NarrowDim(const Op& op) {
  const Value x = op["self"].value();
  const Size start = op["start"].size();
  return Narrow(x, DimOf(op), start < 0 ? start + x.dim(DimOf(op)) : start, op["length"].size());
}

// With a short step, choosing each element is quicker than scattering some.
Value Interleaved(Value x, const Span& span, Value part) {
  const auto [axis, start, size, step] = span;
  const int64_t length = x.size(axis);
  const int64_t before = start.Pin() / step;
  const Sizes none(x.rank(), 0);
  part = Pad(part, Spliced(none, axis, axis + 1, {before}),
             Spliced(none, axis, axis + 1, {CeilDiv(length, step) - before - size}), 0);
  const Value offsets = Positions(x, axis) - start;
  return Select(GreaterEqual(offsets, 0) & Less(offsets, size * step) & Equal(offsets % step, 0),
                Narrow(RepeatEach(part, axis, step), axis, 0, length), x);
}

Value Replaced(Value x, const Span& span, Value part) {
  const auto [axis, start, size, step] = span;
  part = BroadcastTo(Cast(part, x.dtype()), Spliced(x.sizes(), axis, axis + 1, {size}));
  if (size == 0) return x;
  if (step > 1 && !Same(size, 1)) {
    constexpr int64_t kShortStep = 4;
    if (step <= kShortStep && start.is_static() && size.is_static() && x.dim(axis).is_static())
      return Interleaved(x, span, part);
    return Scatter(x, {Steps(x.module(), size, start, step)}, {axis}, MoveAxes(part, axis, 0),
                   "assign");
  }
  const Size end = start + size;
  const Size rest = x.dim(axis) - end;
  // A piece of x that is empty only in some calls would need a guard.
  const auto is_settled = [](Size count) { return Same(count, 0) || KnownAtMost(1, count); };
  if (!is_settled(start) || !is_settled(rest)) {
    const Sizes none(x.rank(), 0);
    const Value positions = Positions(x, axis);
    return Select(
        GreaterEqual(positions, start) & Less(positions, end),
        Pad(part, Spliced(none, axis, axis + 1, {start}), Spliced(none, axis, axis + 1, {rest}), 0),
        x);
  }
  Values pieces = {part};
  if (start > 0) pieces.insert(pieces.begin(), Narrow(x, axis, 0, start));
  if (rest > 0) pieces.push_back(Narrow(x, axis, end, rest));
  return Join(pieces, axis);
}

Value SelectScatter(const Op& op) {
  const Value x = op["self"].value();
  const Span span = SelectSpan(op);
  const Value part =
      BroadcastTo(op["src"].value(), Spliced(x.sizes(), span.axis, span.axis + 1, {}));
  return Replaced(x, span, Unsqueeze(part, span.axis));
}

// Each piece is a value, so there must be a limit.
int64_t CheckedPieceCount(int64_t count) {
  Require(count >= 0 && count <= 1 << 20, "cannot make ", count, " pieces; the limit is 2^20");
  return count;
}

Values SplitInto(const Op& op, const Sizes& sizes) {
  const Value x = op["self"].value();
  Values pieces;
  Size start = 0;
  for (Size size : sizes) {
    pieces.push_back(Narrow(x, DimOf(op), start, size));
    start += size;
  }
  Require(start == x.dim(DimOf(op)), "sizes ", ToString(sizes), " do not add up to axis ",
          DimOf(op), " of ", x);
  return pieces;
}

Values SplitEvery(const Op& op, Size size) {
  const Size length = op["self"].value().dim(DimOf(op));
  if (size >= length) return SplitInto(op, {length});
  Require(size > 0, "the size of a piece must be positive, not ", size);
  const int64_t earlier = CheckedPieceCount((length.hint() - 1) / size.hint());
  const Size last = length - earlier * size;
  // These hold at the hints, and become the guards under which there are that many pieces.
  Require(last > 0 && last <= size, "miscounted its pieces");
  return SplitInto(op, Joined(Sizes(earlier, size), {last}));
}

int64_t RequestedPieces(const Op& op) {
  Require(op.arguments()[1].integer() > 0, "the number of pieces must be positive");
  return CheckedPieceCount(op.arguments()[1].integer());
}

Values Chunk(const Op& op) {
  const Size length = op["self"].value().dim(DimOf(op));
  if (length == 0) return SplitInto(op, Sizes(RequestedPieces(op), 0));
  return SplitEvery(op, CeilDiv(length, RequestedPieces(op)));
}

Values SplitIntoSections(const Op& op) {
  const Size length = op["self"].value().dim(DimOf(op));
  const int64_t count = RequestedPieces(op);
  Sizes sizes;
  Size rest = length;
  for (int64_t later = count - 1; later > 0; --later) {
    rest -= sizes.emplace_back((length + later) / count);
  }
  return SplitInto(op, Joined(sizes, {rest}));
}

Values SplitAtIndices(const Op& op) {
  const Value x = op["self"].value();
  Values pieces;
  Size start = 0;
  for (Size end : Joined(op["indices"].sizes(), {x.dim(DimOf(op))})) {
    pieces.push_back(Take(x, Between(x, DimOf(op), start, end)));
    start = end;
  }
  return pieces;
}

Values Unbind(const Op& op) {
  const Value x = op["self"].value();
  Values pieces;
  for (int64_t index : Iota(CheckedPieceCount(x.size(DimOf(op))))) {
    pieces.push_back(TakeOne(x, {DimOf(op), index, 1}));
  }
  return pieces;
}

Value Cat(Values pieces, int64_t dim) {
  Require(!pieces.empty(), "needs a tensor");
  const DType dtype = ResultType(Arguments(pieces.begin(), pieces.end()));
  const Value first = pieces[0];
  // A tensor of shape [0] joins any other.
  std::erase_if(pieces, [](Value piece) { return piece.rank() == 1 && piece.is_empty(); });
  if (pieces.empty()) return Cast(first, dtype);
  for (Value& piece : pieces) piece = Cast(piece, dtype);
  return Join(pieces, NormalizeAxis(dim, pieces[0].rank()));
}

Value Stack(const Op& op) {
  Values pieces = op.operands();
  for (Value& piece : pieces) {
    piece = Unsqueeze(piece, NormalizeAxis(op["dim"].integer(), piece.rank() + 1));
  }
  return Cat(pieces, op["dim"].integer());
}

Value VerticalStack(const Op& op) {
  Values pieces = op.operands();
  for (Value& piece : pieces) {
    if (piece.rank() < 2) piece = Along(piece, 1, 2);
  }
  return Cat(pieces, 0);
}

Value HorizontalStack(const Op& op) {
  Values pieces = op.operands();
  for (Value& piece : pieces) piece = AtLeast1d(piece);
  return Cat(pieces, pieces.empty() || pieces[0].rank() == 1 ? 0 : 1);
}

Value Rotated(Value x, int64_t axis, Size shift) {
  const Size length = x.dim(axis);
  if (KnownAtMost(length, 1)) return x;
  const bool is_huge = shift.hint() < -kMaxElements || shift.hint() > kMaxElements;
  Size moved = is_huge ? shift.Pin() % length.Pin() : shift;
  if (KnownAtMost(moved, -1)) moved += length;
  if (!KnownAtMost(0, moved) || !KnownAtMost(moved, length - 1)) moved = moved % length;
  if (Same(moved, 0)) return x;
  // A piece that is empty only in some calls would need a guard.
  if (!KnownAtMost(1, moved)) {
    const Value positions = Steps(x.module(), length, -moved);
    return IndexSelect(x, axis, Select(Less(positions, 0), positions + length, positions));
  }
  return Concat({Narrow(x, axis, length - moved, moved), Narrow(x, axis, 0, length - moved)}, axis);
}

Value Roll(const Op& op) {
  Value x = op["self"].value();
  const Sizes shifts = op["shifts"].sizes();
  const Ints& dims = op["dims"].ints();
  Require(shifts.size() == std::max<size_t>(dims.size(), 1), "needs one shift for each axis");
  if (dims.empty()) return Reshape(Rotated(Flatten(x), 0, shifts[0]), x.sizes());
  for (size_t i = 0; i < dims.size(); ++i)
    x = Rotated(x, NormalizeAxis(dims[i], x.rank()), shifts[i]);
  return x;
}

Value Diff(const Op& op) {
  const int64_t axis = DimOf(op);
  const int64_t order = op["n"].integer();
  Require(order >= 0, "the order must not be negative");
  if (order == 0) return op["self"].value();
  Values pieces = {op["prepend"].value(), op["self"].value(), op["append"].value()};
  std::erase(pieces, Value());
  Value x = Cat(pieces, axis);
  for (int64_t left = CheckedPieceCount(Min(order, x.dim(axis)).Pin()); left > 0; --left) {
    const Size size = x.dim(axis) - 1;
    x = Binary(x.dtype() == DType::kBool ? ScalarOp::kXor : ScalarOp::kSubtract,
               Narrow(x, axis, 1, size), Narrow(x, axis, 0, size));
  }
  return x;
}

// Pads one axis with copies of x's own elements. A negative amount crops.
Value PadFromItself(Value x, int64_t axis, Size before, Size after, std::string_view mode) {
  Require(mode == "reflect" || mode == "replicate" || mode == "circular",
          "'mode' must be constant, reflect, replicate or circular");
  if (Same(before, 0) && Same(after, 0)) return x;
  const Size length = x.dim(axis);
  const auto fits = [&](Size amount) {
    return amount >= -length && (mode == "reflect"    ? amount < length
                                 : mode == "circular" ? amount <= length
                                                      : amount.hint() <= kMaxElements);
  };
  Require(length > 0 && fits(before) && fits(after), "cannot pad axis ", axis, " of ", x, " by ",
          before, " and ", after);
  // Whole rows can be picked at no cost, but along the last axis slices are quicker.
  if (axis == x.rank() - 1 && before.is_static() && after.is_static() && before >= 0 &&
      after >= 0) {
    const auto edge = [&](Size amount, bool is_before) {
      if (mode == "replicate") return SliceAxis(x, axis, is_before ? 0 : length - 1, amount, 0);
      if (mode == "reflect") return SliceAxis(x, axis, is_before ? amount : length - 2, amount, -1);
      return SliceAxis(x, axis, is_before ? length - amount : 0, amount);
    };
    Values pieces = {x};
    if (before > 0) pieces.insert(pieces.begin(), edge(before, true));
    if (after > 0) pieces.push_back(edge(after, false));
    return Concat(pieces, axis);
  }
  const Value positions = Steps(x.module(), before + length + after, -before);
  const Size last = length - 1;
  if (mode == "reflect") return IndexSelect(x, axis, last - Abs(last - Abs(positions)));
  if (mode == "replicate") return IndexSelect(x, axis, Min(Max(positions, 0), last));
  if (before < 0 || after < 0) Unsupported("circular padding cannot be negative");
  return IndexSelect(x, axis, (positions + length) % length);
}

// The amounts come in pairs, from the last axis backwards.
Value PadInMode(const Op& op, std::string_view mode) {
  Value x = op["self"].value();
  const Sizes amounts = op.arguments()[1].sizes();
  const int64_t count = std::ssize(amounts) / 2;
  Require(amounts.size() % 2 == 0 && count <= x.rank(), "cannot pad ", x, " by ",
          ToString(amounts));
  Sizes before;
  Sizes after;
  for (int64_t pair = count - 1; pair >= 0; --pair) {
    before.push_back(amounts[2 * pair]);
    after.push_back(amounts[2 * pair + 1]);
  }
  if (mode == "constant") {
    return PadOrCrop(x, before, after,
                     op["value"].is_none() ? Scalar(0) : NumberWithin(op, "value", x.dtype()));
  }
  for (int64_t i = count; i-- > 0;)
    x = PadFromItself(x, x.rank() - count + i, before[i], after[i], mode);
  return x;
}

const bool kRegistered = [] {
  Define("slice.Tensor(Tensor self, int dim=0, int? start=None, int? end=None, int step=1)",
         [](const Op& op) { return Take(op["self"].value(), SliceSpan(op)); });
  Define("select.int(Tensor self, int dim, int index)",
         [](const Op& op) { return TakeOne(op["self"].value(), SelectSpan(op)); });
  Define("narrow.default(Tensor self, int dim, int start, int length)", NarrowDim);
  Define(
      "slice_scatter.default(Tensor self, Tensor src, int dim=0, int? start=None, int? end=None, "
      "int step=1)",
      [](const Op& op) { return Replaced(op["self"].value(), SliceSpan(op), op["src"].value()); });
  Define("select_scatter.default(Tensor self, Tensor src, int dim, int index)", SelectScatter);

  const auto split_by_sizes = [](const Op& op) { return SplitInto(op, op.arguments()[1].sizes()); };
  Define("split.Tensor(Tensor self, int split_size, int dim=0)",
         [](const Op& op) { return SplitEvery(op, op["split_size"].size()); });
  Define("split.sizes(Tensor self, int[] split_size, int dim=0)", split_by_sizes);
  Define("split_with_sizes.default(Tensor self, int[] split_sizes, int dim=0)", split_by_sizes);
  Define("chunk.default(Tensor self, int chunks, int dim=0)", Chunk);
  Define("tensor_split.sections(Tensor self, int sections, int dim=0)", SplitIntoSections);
  Define("tensor_split.indices(Tensor self, int[] indices, int dim=0)", SplitAtIndices);
  Define("unbind.int(Tensor self, int dim=0)", Unbind);

  Define("cat.default(Tensor[] tensors, int dim=0)",
         [](const Op& op) { return Cat(op.operands(), op["dim"].integer()); });
  Define("stack.default(Tensor[] tensors, int dim=0)", Stack);
  Define("vstack.default(Tensor[] tensors)", VerticalStack);
  Define("hstack.default(Tensor[] tensors)", HorizontalStack);
  Define("roll.default(Tensor self, int[] shifts, int[] dims=[])", Roll);
  Define(
      "diff.default(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None)",
      Diff);

  Define("pad.default(Tensor self, int[] pad, str mode='constant', float? value=None)",
         [](const Op& op) { return PadInMode(op, op["mode"].string()); });
  Define("constant_pad_nd.default(Tensor self, int[] pad, Scalar value=0)",
         [](const Op& op) { return PadInMode(op, "constant"); });
  Define(
      "reflection_pad1d.default|reflection_pad2d.default|reflection_pad3d.default"
      "(Tensor self, int[] padding)",
      [](const Op& op) { return PadInMode(op, "reflect"); });
  Define(
      "replication_pad1d.default|replication_pad2d.default|replication_pad3d.default"
      "(Tensor self, int[] padding)",
      [](const Op& op) { return PadInMode(op, "replicate"); });
  return true;
}();

}  // namespace
}  // namespace frit::aten
