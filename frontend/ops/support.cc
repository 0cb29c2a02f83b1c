#include "frit/frontend/ops/support.h"

#include <algorithm>
#include <cmath>

#include "frit/frontend/host_ops/host_ops.h"

namespace frit::aten {
namespace {

template <typename List>
List SplicedList(List shape, int64_t from, int64_t to, const List& sizes) {
  if (from < 0 || from > to || to > std::ssize(shape)) {
    Fail("an operand of shape ", ToString(shape), " has too few axes");
  }
  shape.insert(shape.erase(shape.begin() + from, shape.begin() + to), sizes.begin(), sizes.end());
  return shape;
}

}  // namespace

Values AtenResults(std::string_view name, Arguments leading) {
  for (const Argument& argument : leading) {
    if (!argument.Is<Value>() && !argument.Is<Values>()) continue;
    const Value tensor = argument.Is<Value>() ? argument.value() : argument.values().at(0);
    return tensor.module().Create(GetOp(absl::StrCat("aten.", name)), std::move(leading)).results();
  }
  Fail(name, " needs a tensor");
}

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

Size CountOver(Value x, const Ints& axes) { return NumElements(Permute(x.sizes(), axes)); }

Shape Spliced(Shape shape, int64_t from, int64_t to, const Ints& sizes) {
  return SplicedList(std::move(shape), from, to, sizes);
}

Sizes SplicedSizes(Sizes shape, int64_t from, int64_t to, const Sizes& sizes) {
  return SplicedList(std::move(shape), from, to, sizes);
}

Sizes SizesPerAxis(const Op& op, std::string_view parameter, int64_t count, int64_t least) {
  const Sizes given = op[parameter].sizes();
  const auto fits = [&](Size size) { return size >= least && size.hint() <= int64_t{1} << 30; };
  if ((given.size() != 1 && std::ssize(given) != count) || !std::ranges::all_of(given, fits)) {
    Fail("'", parameter, "' needs ", count, " entries from ", least, " to 2^30, not ",
         ToString(given));
  }
  return given.size() == 1 ? Sizes(count, given[0]) : given;
}

Ints PerAxis(const Op& op, std::string_view parameter, int64_t count, int64_t least) {
  return SizesPerAxis(op, parameter, count, least).Pin();
}

Value Flatten(Value x) { return Reshape(x, {x.numel()}); }

Value Unsqueeze(Value x, int64_t axis) { return Reshape(x, Spliced(x.sizes(), axis, axis, {1})); }

Value Along(Value vector, int64_t axis, int64_t rank) {
  return Reshape(vector, Spliced(Sizes(rank, 1), axis, axis + 1, {vector.numel()}));
}

Value PermuteAxes(Value x, const Ints& axes) {
  return axes == Iota(x.rank()) ? x : Transpose(x, axes);
}

Value MoveAxes(Value x, int64_t from, int64_t to, int64_t count) {
  const Ints moved = Range(from, from + count);
  return PermuteAxes(x, Spliced(OtherAxes(moved, x.rank()), to, to, moved));
}

Value Narrow(Value x, int64_t axis, Size start, Size size, int64_t step) {
  if (KnownAtMost(size, 1)) step = 1;
  if (Same(start, 0) && step == 1 && Same(size, x.dim(axis))) return x;
  return SliceAxis(x, axis, start, size, step);
}

Value Flip(Value x, const Ints& axes) {
  const Ints forward(x.rank(), 1);
  Sizes starts(x.rank(), 0);
  Ints steps = forward;
  for (int64_t axis : axes) {
    if (KnownAtMost(x.dim(axis), 1)) continue;
    starts[axis] = x.dim(axis) - 1;
    steps[axis] = -1;
  }
  return steps == forward ? x : Slice(x, starts, x.sizes(), steps);
}

Value Join(Values pieces, int64_t axis) {
  const Value first = pieces.at(0);
  const Sizes others = Spliced(first.sizes(), axis, axis + 1, {});
  std::erase_if(pieces, [&](Value piece) {
    Require(piece.rank() == first.rank() && Spliced(piece.sizes(), axis, axis + 1, {}) == others,
            "cannot join ", first, " and ", piece, " along axis ", axis);
    return IsAlwaysZero(piece.dim(axis));
  });
  return pieces.empty() ? first : pieces.size() == 1 ? pieces[0] : Concat(pieces, axis);
}

Value PadOrCrop(Value x, const Sizes& before, const Sizes& after, Scalar value) {
  const int64_t untouched = x.rank() - std::ssize(before);
  Require(untouched >= 0, "cannot pad ", before.size(), " axes of ", x);
  const Sizes none(x.rank(), 0);
  Sizes front = Joined(Sizes(untouched, 0), before);
  Sizes back = Joined(Sizes(untouched, 0), after);
  // A guard on the sign keeps the result's size a plain sum, which later ops can match.
  const auto take_crop = [](Size& amount) -> Size {
    if (KnownAtMost(0, amount) || (!KnownAtMost(amount, 0) && amount >= 0)) return 0;
    const Size negative = std::exchange(amount, 0);
    return negative.hint() < -kMaxElements ? kMaxElements : -negative;
  };
  for (int64_t axis = untouched; axis < x.rank(); ++axis) {
    const Size start = take_crop(front[axis]);
    const Size size = x.dim(axis) - start - take_crop(back[axis]);
    Require(size >= 0, "crops more than all of axis ", axis, " of ", x);
    x = Narrow(x, axis, start, size);
  }
  return Same(front, none) && Same(back, none) ? x : Pad(x, front, back, value);
}

Value Squeezed(Value x, int64_t axis) { return Reshape(x, Spliced(x.sizes(), axis, axis + 1, {})); }

Value RepeatEach(Value x, int64_t axis, Size times) {
  if (Same(times, 1)) return x;
  const Value repeated =
      BroadcastTo(Unsqueeze(x, axis + 1), Spliced(x.sizes(), axis + 1, axis + 1, {times}));
  return Reshape(repeated, Spliced(x.sizes(), axis, axis + 1, {x.dim(axis) * times}));
}

Value Steps(Module& module, Size count, Size start, Size step) {
  const Value positions = Arange(module, count);
  const Value offsets = Same(step, 1) ? positions : positions * step;
  return Same(start, 0) ? offsets : offsets + start;
}

Value Positions(Value x, int64_t axis) {
  return Along(Arange(x.module(), x.dim(axis)), axis, x.rank());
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

Value Diagonal(Value x, Size offset, int64_t first, int64_t second) {
  // So that negating it cannot overflow.
  if (offset.hint() < -kMaxElements) offset = -kMaxElements;
  const Size row = Min(Max(-offset, 0), x.dim(first));
  const Size column = Min(Max(offset, 0), x.dim(second));
  const Size count = Min(x.dim(first) - row, x.dim(second) - column);
  const Values indices = {Steps(x.module(), count, row), Steps(x.module(), count, column)};
  return MoveAxes(Gather(x, indices, {first, second}), 0, x.rank() - 2);
}

Value WindowPositions(Module& module, Size length, Size size, int64_t stride, int64_t dilation) {
  Require(size >= 0 && stride >= 1, "a window needs a size and a positive step");
  const Size span = (size - 1) * dilation + 1;
  Require(span <= length, "a window of ", span, " does not fit an axis of ", length);
  const Value starts = Steps(module, (length - span) / stride + 1, 0, stride);
  return Unsqueeze(starts, 1) + Steps(module, size, 0, dilation);
}

Value Special(std::string_view name, Values operands) {
  Sizes shape;
  for (Value x : operands) shape = BroadcastShapes(shape, x.sizes());
  for (Value& x : operands) x = BroadcastTo(Cast(x, DType::kF64), shape);
  return Call(operands.at(0).module(), frontend::kSpecialFunction, {operands, name});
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
  if (power == 0) return Fill(x.module(), x.sizes(), 1, x.dtype());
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

Value Summand(const Op& op) {
  const Value x = op["self"].value();
  return Cast(x, DTypeOr(op, IsFloat(x.dtype()) ? x.dtype() : DType::kI64));
}

Value ReduceOver(ScalarOp combine, Value x, const Ints& axes, bool keep_dims) {
  return axes.empty() ? x : Reduce(combine, x, axes, keep_dims);
}

Value Sum(Value x, const Ints& axes, bool keep_dims) {
  return ReduceOver(ScalarOp::kAdd, x, axes, keep_dims);
}

Value Mean(Value x, const Ints& axes, bool keep_dims) {
  const Value sum = Sum(x, axes, keep_dims);
  const Size count = CountOver(x, axes);
  return Same(count, 1) ? sum : sum / count;
}

Value VectorNorm(Value x, double order, const Ints& axes, bool keep_dims) {
  if (std::isinf(order)) {
    return ReduceOver(order > 0 ? ScalarOp::kMax : ScalarOp::kMin, Abs(x), axes, keep_dims);
  }
  if (order == 0) return Sum(Cast(NotEqual(x, 0), x.dtype()), axes, keep_dims);
  // The power of a lone element could overflow, and its root would only undo it.
  if (Same(CountOver(x, axes), 1)) return Sum(Abs(x), axes, keep_dims);
  return Power(Sum(Power(order == 2 ? x : Abs(x), order), axes, keep_dims), 1 / order);
}

Value LogSoftmax(Value x, const Ints& axes) { return Call(x.module(), "log_softmax", {x, axes}); }

Value DropoutMask(const Op& op, const Sizes& shape, double p) {
  Require(p >= 0 && p <= 1, "the probability must be from 0 to 1, not ", p);
  return GreaterEqual(UniformRandom(op.module(), shape, op["stream"]), p);
}

Value ApplyDropout(Value x, Value mask, double p) {
  const Value wide = Widen(RequireFloat(x));
  return Cast(wide * Select(mask, ScalarLike(wide, p == 1 ? 0 : 1 / (1 - p)), 0), x.dtype());
}

}  // namespace frit::aten
