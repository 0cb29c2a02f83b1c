#include "frit/frontend/ops/support.h"

#include <algorithm>
#include <cmath>

namespace frit::aten {

int64_t AxisOf(Value x, int64_t dim) { return NormalizeAxis(dim, std::max<int64_t>(x.rank(), 1)); }

Ints AxesOf(Value x, const Ints& dims) {
  Ints axes;
  for (int64_t dim : dims) {
    Require(!Contains(axes, AxisOf(x, dim)), "axis ", dim, " is named twice");
    axes.push_back(AxisOf(x, dim));
  }
  return x.rank() == 0 ? Ints() : axes;
}

Ints ReducedAxes(Value x, const Argument& dim) {
  if (dim.Is<Scalar>()) return AxesOf(x, {dim.integer()});
  return dim.is_none() || dim.ints().empty() ? Iota(x.rank()) : AxesOf(x, dim.ints());
}

Ints Range(int64_t from, int64_t to) { return OtherAxes(Iota(from), to); }

int64_t CountOver(Value x, const Ints& axes) { return NumElements(Permute(x.shape(), axes)); }

Shape Spliced(Shape shape, int64_t from, int64_t to, const Ints& sizes) {
  Require(from >= 0 && from <= to && to <= std::ssize(shape), "an operand of shape ",
          ToString(shape), " has too few axes");
  shape.insert(shape.erase(shape.begin() + from, shape.begin() + to), sizes.begin(), sizes.end());
  return shape;
}

Ints PerAxis(const Op& op, std::string_view parameter, int64_t count, int64_t least) {
  const Ints& given = op[parameter].ints();
  const auto fits = [&](int64_t size) { return size >= least && size <= int64_t{1} << 30; };
  Require((given.size() == 1 || std::ssize(given) == count) && std::ranges::all_of(given, fits),
          "'", parameter, "' needs ", count, " entries from ", least, " to 2^30, not ",
          ToString(given));
  return given.size() == 1 ? Ints(count, given[0]) : given;
}

Value Flatten(Value x) { return Reshape(x, {x.num_elements()}); }

Value Unsqueeze(Value x, int64_t axis) { return Reshape(x, Spliced(x.shape(), axis, axis, {1})); }

Value Along(Value vector, int64_t axis, int64_t rank) {
  return Reshape(vector, Spliced(Shape(rank, 1), axis, axis + 1, {vector.num_elements()}));
}

Value PermuteAxes(Value x, const Ints& axes) {
  return axes == Iota(x.rank()) ? x : Transpose(x, axes);
}

Value MoveAxes(Value x, int64_t from, int64_t to, int64_t count) {
  const Ints moved = Range(from, from + count);
  return PermuteAxes(x, Spliced(OtherAxes(moved, x.rank()), to, to, moved));
}

Value Narrow(Value x, int64_t axis, int64_t start, int64_t size, int64_t step) {
  if (size <= 1) step = 1;
  if (start == 0 && step == 1 && size == x.size(axis)) return x;
  return SliceAxis(x, axis, start, size, step);
}

Value Flip(Value x, const Ints& axes) {
  const Ints forward(x.rank(), 1);
  Ints starts(x.rank(), 0);
  Ints steps = forward;
  for (int64_t axis : axes) {
    if (x.size(axis) <= 1) continue;
    starts[axis] = x.size(axis) - 1;
    steps[axis] = -1;
  }
  return steps == forward ? x : Slice(x, starts, x.shape(), steps);
}

Value Join(Values pieces, int64_t axis) {
  const Value first = pieces.at(0);
  const Shape others = Spliced(first.shape(), axis, axis + 1, {});
  std::erase_if(pieces, [&](Value piece) {
    Require(piece.rank() == first.rank() && Spliced(piece.shape(), axis, axis + 1, {}) == others,
            "cannot join ", first.type(), " and ", piece.type(), " along axis ", axis);
    return piece.size(axis) == 0;
  });
  return pieces.empty() ? first : pieces.size() == 1 ? pieces[0] : Concat(pieces, axis);
}

Value PadOrCrop(Value x, const Ints& before, const Ints& after, Scalar value) {
  const int64_t untouched = x.rank() - std::ssize(before);
  Require(untouched >= 0, "cannot pad ", before.size(), " axes of ", x.type());
  const Ints none(x.rank(), 0);
  Ints front = Joined(Ints(untouched, 0), before);
  Ints back = Joined(Ints(untouched, 0), after);
  for (int64_t axis = untouched; axis < x.rank(); ++axis) {
    const int64_t start = -std::clamp<int64_t>(front[axis], -kMaxElements, 0);
    const int64_t size = x.size(axis) - start + std::clamp<int64_t>(back[axis], -kMaxElements, 0);
    Require(size >= 0, "crops more than all of axis ", axis, " of ", x.type());
    x = Narrow(x, axis, start, size);
    front[axis] = std::max<int64_t>(front[axis], 0);
    back[axis] = std::max<int64_t>(back[axis], 0);
  }
  return front == none && back == none ? x : Pad(x, front, back, value);
}

Value RepeatEach(Value x, int64_t axis, int64_t times) {
  if (times == 1) return x;
  const Value repeated =
      BroadcastTo(Unsqueeze(x, axis + 1), Spliced(x.shape(), axis + 1, axis + 1, {times}));
  return Reshape(repeated, Spliced(x.shape(), axis, axis + 1, {x.size(axis) * times}));
}

Value Steps(Module& module, int64_t count, int64_t start, int64_t step) {
  const Value offsets = Scaled(Arange(module, count), step);
  return start == 0 ? offsets : offsets + start;
}

Value Positions(Value x, int64_t axis) {
  return Along(Arange(x.module(), x.size(axis)), axis, x.rank());
}

Value IntsConstant(Module& module, const Shape& shape, const Ints& values) {
  return Constant(module, Tensor::FromInts({DType::kI64, shape}, values));
}

Value IndexSelect(Value x, int64_t axis, Value index) {
  return MoveAxes(Gather(x, {index}, {axis}), 0, axis, index.rank());
}

Values IndicesAlong(int64_t axis, Value index) {
  Values indices;
  for (int64_t other = 0; other < index.rank(); ++other) {
    indices.push_back(other == axis ? index : Positions(index, other));
  }
  return indices;
}

Value TakeAlong(Value x, int64_t axis, Value index) {
  return Gather(x, IndicesAlong(axis, index), Iota(x.rank()));
}

Value Diagonal(Value x, int64_t offset, int64_t first, int64_t second) {
  offset = std::clamp(offset, -x.size(first), x.size(second));
  const int64_t row = std::max<int64_t>(-offset, 0);
  const int64_t column = std::max<int64_t>(offset, 0);
  const int64_t count = std::min(x.size(first) - row, x.size(second) - column);
  const Values indices = {Steps(x.module(), count, row), Steps(x.module(), count, column)};
  return MoveAxes(Gather(x, indices, {first, second}), 0, x.rank() - 2);
}

Value WindowPositions(Module& module, int64_t length, int64_t size, int64_t stride,
                      int64_t dilation) {
  Require(size >= 0 && stride >= 1, "a window needs a size and a positive step");
  const int64_t span = (size - 1) * dilation + 1;
  Require(span <= length, "a window of ", span, " does not fit an axis of ", length);
  const Value starts = Steps(module, (length - span) / stride + 1, 0, stride);
  return Unsqueeze(starts, 1) + Steps(module, size, 0, dilation);
}

double LargestFinite(DType dtype) {
  if (IsHalf(dtype)) return dtype == DType::kF16 ? 0x1.ffcp15 : 0x1.fep127;
  return dtype == DType::kF32 ? std::numeric_limits<float>::max()
                              : std::numeric_limits<double>::max();
}

Value Scaled(Value x, Scalar factor) {
  if (x.dtype() == DType::kBool) factor = factor.CastTo(DType::kBool);
  return factor.AsDouble() == 1 ? x : x * factor;
}

Value Power(Value x, Scalar exponent) {
  const double power = exponent.AsDouble();
  Require(IsFloat(x.dtype()) || power >= 0, "an integer cannot be raised to a negative power");
  if (power == 0) return Fill(x.module(), x.shape(), 1, x.dtype());
  if (power == 0.5) return Sqrt(x);
  if (power == 1) return x;
  if (power == 2) return x * x;
  if (power == 3) return x * x * x;
  if (power == 4) return Power(x * x, 2);
  if (power == -0.5 || power == -1 || power == -2) return 1 / Power(x, -power);
  return Pow(x, exponent);
}

Value RequireFloat(Value x) {
  Require(IsFloat(x.dtype()), "is not defined on ", x.dtype());
  return x;
}

Value ReduceOver(ScalarOp combine, Value x, const Ints& axes, bool keep_dims) {
  return axes.empty() ? x : Reduce(combine, x, axes, keep_dims);
}

Value Sum(Value x, const Ints& axes, bool keep_dims) {
  return ReduceOver(ScalarOp::kAdd, x, axes, keep_dims);
}

Value Mean(Value x, const Ints& axes, bool keep_dims) {
  const Value sum = Sum(x, axes, keep_dims);
  return CountOver(x, axes) == 1 ? sum : sum / CountOver(x, axes);
}

Value VectorNorm(Value x, double order, const Ints& axes, bool keep_dims) {
  if (std::isinf(order)) {
    return ReduceOver(order > 0 ? ScalarOp::kMax : ScalarOp::kMin, Abs(x), axes, keep_dims);
  }
  if (order == 0) return Sum(Cast(NotEqual(x, 0), x.dtype()), axes, keep_dims);
  // The power of a lone element could overflow, and its root would only undo it.
  if (CountOver(x, axes) == 1) return Sum(Abs(x), axes, keep_dims);
  return Power(Sum(Power(order == 2 ? x : Abs(x), order), axes, keep_dims), 1 / order);
}

Value LogSoftmax(Value x, const Ints& axes) { return Call(x.module(), "log_softmax", {x, axes}); }

Value DropoutMask(const Op& op, const Shape& shape, double p) {
  Require(p >= 0 && p <= 1, "the probability must be from 0 to 1, not ", p);
  return GreaterEqual(UniformRandom(op.module(), shape, op["stream"]), p);
}

Value ApplyDropout(Value x, Value mask, double p) {
  const Value wide = Widen(RequireFloat(x));
  return Cast(wide * Select(mask, ScalarLike(wide, p == 1 ? 0 : 1 / (1 - p)), 0), x.dtype());
}

}  // namespace frit::aten
