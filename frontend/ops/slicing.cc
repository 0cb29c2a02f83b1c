// Ops that take, replace, join or pad parts of a tensor, at positions known at compile time.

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
  int64_t start;
  int64_t size;
  int64_t step = 1;
};

Value Take(Value x, const Span& span) {
  return Narrow(x, span.axis, span.start, span.size, span.step);
}

// As Python slices.
Span Between(Value x, int64_t axis, const Argument& start, const Argument& end, int64_t step = 1) {
  Require(step > 0, "the step must be positive, not ", step);
  const int64_t length = x.size(axis);
  const auto bound = [&](const Argument& given, int64_t otherwise) {
    if (given.is_none()) return otherwise;
    return std::clamp<int64_t>(given.integer() + (given.integer() < 0 ? length : 0), 0, length);
  };
  const int64_t first = bound(start, 0);
  const int64_t extent = bound(end, length) - first;
  // Rounding up by adding the step could overflow.
  return {axis, first, extent > 0 ? (extent - 1) / step + 1 : 0, step};
}

Span SliceSpan(const Op& op) {
  return Between(op["self"].value(), DimOf(op), op["start"], op["end"], op["step"].integer());
}

Span SelectSpan(const Op& op) {
  const int64_t length = op["self"].value().size(DimOf(op));
  const int64_t index = op["index"].integer();
  Require(index >= -length && index < length, "index ", index,
          " is out of range for an axis of size ", length);
  return {DimOf(op), index < 0 ? index + length : index, 1};
}

Value TakeOne(Value x, const Span& span) {
  return Reshape(Take(x, span), Spliced(x.shape(), span.axis, span.axis + 1, {}));
}

Value NarrowDim(const Op& op) {
  const Value x = op["self"].value();
  const int64_t start = op["start"].integer();
  return Narrow(x, DimOf(op), start < 0 ? start + x.size(DimOf(op)) : start,
                op["length"].integer());
}

Value Replaced(Value x, const Span& span, Value part) {
  const auto [axis, start, size, step] = span;
  part = BroadcastTo(Cast(part, x.dtype()), Spliced(x.shape(), axis, axis + 1, {size}));
  if (size == 0) return x;
  if (step > 1 && size > 1) {
    return Scatter(x, {Steps(x.module(), size, start, step)}, {axis}, MoveAxes(part, axis, 0),
                   "assign");
  }
  Values pieces = {part};
  if (start > 0) pieces.insert(pieces.begin(), Narrow(x, axis, 0, start));
  if (const int64_t end = start + size; end < x.size(axis)) {
    pieces.push_back(Narrow(x, axis, end, x.size(axis) - end));
  }
  return Join(pieces, axis);
}

Value SelectScatter(const Op& op) {
  const Value x = op["self"].value();
  const Span span = SelectSpan(op);
  const Value part =
      BroadcastTo(op["src"].value(), Spliced(x.shape(), span.axis, span.axis + 1, {}));
  return Replaced(x, span, Unsqueeze(part, span.axis));
}

// Each piece is a value, so there must be a limit.
int64_t CheckedPieceCount(int64_t count) {
  Require(count >= 0 && count <= 1 << 20, "cannot make ", count, " pieces; the limit is 2^20");
  return count;
}

Values SplitInto(const Op& op, const Ints& sizes) {
  const Value x = op["self"].value();
  Values pieces;
  int64_t start = 0;
  for (int64_t size : sizes) {
    pieces.push_back(Narrow(x, DimOf(op), start, size));
    start += size;
  }
  Require(start == x.size(DimOf(op)), "sizes ", ToString(sizes), " do not add up to axis ",
          DimOf(op), " of ", x.type());
  return pieces;
}

Values SplitEvery(const Op& op, int64_t size) {
  const int64_t length = op["self"].value().size(DimOf(op));
  if (size >= length) return SplitInto(op, {length});
  Require(size > 0, "the size of a piece must be positive, not ", size);
  Ints sizes(CheckedPieceCount(length / size), size);
  if (length % size != 0) sizes.push_back(length % size);
  return SplitInto(op, sizes);
}

int64_t RequestedPieces(const Op& op) {
  Require(op.arguments()[1].integer() > 0, "the number of pieces must be positive");
  return CheckedPieceCount(op.arguments()[1].integer());
}

Values Chunk(const Op& op) {
  const int64_t length = op["self"].value().size(DimOf(op));
  if (length == 0) return SplitInto(op, Ints(RequestedPieces(op), 0));
  return SplitEvery(op, CeilDiv(length, RequestedPieces(op)));
}

Values SplitIntoSections(const Op& op) {
  const int64_t length = op["self"].value().size(DimOf(op));
  const int64_t count = RequestedPieces(op);
  return SplitInto(op, Joined(Ints(length % count, length / count + 1),
                              Ints(count - length % count, length / count)));
}

Values SplitAtIndices(const Op& op) {
  const Value x = op["self"].value();
  Values pieces;
  int64_t start = 0;
  for (int64_t end : Joined(op["indices"].ints(), {x.size(DimOf(op))})) {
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
  std::erase_if(pieces, [](Value piece) { return piece.shape() == Shape{0}; });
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

Value Rotated(Value x, int64_t axis, int64_t shift) {
  const int64_t length = x.size(axis);
  const int64_t moved = length == 0 ? 0 : (shift % length + length) % length;
  if (moved == 0) return x;
  return Concat({Narrow(x, axis, length - moved, moved), Narrow(x, axis, 0, length - moved)}, axis);
}

Value Roll(const Op& op) {
  Value x = op["self"].value();
  const Ints& shifts = op["shifts"].ints();
  const Ints& dims = op["dims"].ints();
  Require(shifts.size() == std::max<size_t>(dims.size(), 1), "needs one shift for each axis");
  if (dims.empty()) return Reshape(Rotated(Flatten(x), 0, shifts[0]), x.shape());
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
  for (int64_t left = CheckedPieceCount(std::min(order, x.size(axis))); left > 0; --left) {
    const int64_t size = x.size(axis) - 1;
    x = Binary(x.dtype() == DType::kBool ? ScalarOp::kXor : ScalarOp::kSubtract,
               Narrow(x, axis, 1, size), Narrow(x, axis, 0, size));
  }
  return x;
}

// Pads one axis with copies of x's own elements. A negative amount crops.
Value PadFromItself(Value x, int64_t axis, int64_t before, int64_t after, std::string_view mode) {
  if (before == 0 && after == 0) return x;
  const int64_t length = x.size(axis);
  const int64_t most = mode == "reflect" ? length - 1 : mode == "circular" ? length : kMaxElements;
  Require(length > 0 && std::max(before, after) <= most && std::min(before, after) >= -length,
          "cannot pad axis ", axis, " of ", x.type(), " by ", before, " and ", after);
  const Value positions = Steps(x.module(), before + length + after, -before);
  const int64_t last = length - 1;
  if (mode == "reflect") return IndexSelect(x, axis, last - Abs(last - Abs(positions)));
  if (mode == "replicate") return IndexSelect(x, axis, Min(Max(positions, 0), last));
  Require(mode == "circular", "'mode' must be constant, reflect, replicate or circular");
  if (before < 0 || after < 0) Unsupported("circular padding cannot be negative");
  return IndexSelect(x, axis, (positions + length) % length);
}

// The amounts come in pairs, from the last axis backwards.
Value PadInMode(const Op& op, std::string_view mode) {
  Value x = op["self"].value();
  const Ints& amounts = op.arguments()[1].ints();
  const int64_t count = std::ssize(amounts) / 2;
  Require(amounts.size() % 2 == 0 && count <= x.rank(), "cannot pad ", x.type(), " by ",
          ToString(amounts));
  Ints before;
  Ints after;
  for (int64_t pair = count - 1; pair >= 0; --pair) {
    before.push_back(amounts[2 * pair]);
    after.push_back(amounts[2 * pair + 1]);
  }
  if (mode == "constant") {
    return PadOrCrop(x, before, after,
                     op["value"].is_none() ? Scalar(0) : NumberWithin(op, "value", x.dtype()));
  }
  for (int64_t i = 0; i < count; ++i)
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

  const auto split_by_sizes = [](const Op& op) { return SplitInto(op, op.arguments()[1].ints()); };
  Define("split.Tensor(Tensor self, int split_size, int dim=0)",
         [](const Op& op) { return SplitEvery(op, op["split_size"].integer()); });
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
