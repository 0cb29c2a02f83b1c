#pragma once

#include <limits>
#include <utility>

#include "frit/frontend/ops/define.h"
#include "frit/ir/primitives/support.h"

// What several families of composites share. None of these helpers adds an op that would do
// nothing, or pins a `Size` that it is given.
namespace frit::aten {

using primitives::Joined;
using primitives::OtherAxes;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Adds ATen's op, such as "sum.default". One of the arguments must be a tensor, or a list of them.
Values AtenResults(std::string_view name, Arguments leading);
inline Value Aten(std::string_view name, Arguments leading) {
  return AtenResults(name, std::move(leading)).at(0);
}

// ---- Axes ----

// ATen lets a rank-0 tensor be addressed as if it had one axis.
int64_t AxisOf(Value x, int64_t dim);
// Distinct and normalised. There are none for a rank-0 tensor.
Ints AxesOf(Value x, const Ints& dims);
// The axes that a reduction's `dim` names: an int, a list, or all of them if it is None or empty.
Ints ReducedAxes(Value x, const Argument& dim);
// from, from + 1, ..., to - 1.
Ints Range(int64_t from, int64_t to);
Size CountOver(Value x, const Ints& axes);
// The shape with the axes from `from` to before `to` replaced by `sizes`.
Shape Spliced(Shape shape, int64_t from, int64_t to, const Ints& sizes);
Sizes SplicedSizes(Sizes shape, int64_t from, int64_t to, const Sizes& sizes);
// A template, so that a list of plain integers in braces means the first function.
template <typename = void>
Sizes Spliced(Sizes shape, int64_t from, int64_t to, const Sizes& sizes) {
  return SplicedSizes(std::move(shape), from, to, sizes);
}
// A window's size on each axis. As in ATen, a single number stands for all axes. Each must be from
// `least` to 2^30.
Sizes SizesPerAxis(const Op& op, std::string_view parameter, int64_t count, int64_t least);
// Pins.
Ints PerAxis(const Op& op, std::string_view parameter, int64_t count, int64_t least);

// ---- Moving elements. Axes are normalised. ----

Value Flatten(Value x);
inline Value AtLeast1d(Value x) { return x.rank() == 0 ? Flatten(x) : x; }
Value Unsqueeze(Value x, int64_t axis);
// The vector as a tensor of `rank` axes that lies along `axis`.
Value Along(Value vector, int64_t axis, int64_t rank);
Value PermuteAxes(Value x, const Ints& axes);
// Moves `count` adjacent axes that start at `from`, so that they start at `to`.
Value MoveAxes(Value x, int64_t from, int64_t to, int64_t count = 1);
Value Narrow(Value x, int64_t axis, Size start, Size size, int64_t step = 1);
Value Flip(Value x, const Ints& axes);
// Leaves out the pieces that are empty along `axis`.
Value Join(Values pieces, int64_t axis);
// Pads the last axes, one for each entry. A negative amount crops.
Value PadOrCrop(Value x, const Sizes& before, const Sizes& after, Scalar value = 0);
// Drops an axis of one element.
Value Squeezed(Value x, int64_t axis);
// Each element `times` times in a row.
Value RepeatEach(Value x, int64_t axis, Size times);

// ---- Indexing ----

// The i64 values start, start + step, and so on.
Value Steps(Module& module, Size count, Size start, Size step = 1);
// Each element's position along `axis`, shaped to broadcast against x.
Value Positions(Value x, int64_t axis);
Value IntsConstant(Module& module, const Shape& shape, const Ints& values);
// x with `axis` replaced by the axes of `index`.
Value IndexSelect(Value x, int64_t axis, Value index);
// Indices for every axis, as torch.gather needs them: `index` along `axis`, and each element's own
// position along the others.
Values IndicesAlong(int64_t axis, Value index);
// As torch.gather.
Value TakeAlong(Value x, int64_t axis, Value index);
// The diagonal becomes the last axis.
Value Diagonal(Value x, Size offset, int64_t first, int64_t second);
// [count, size] positions of a sliding window's taps on an axis of `length`.
Value WindowPositions(Module& module, Size length, Size size, int64_t stride, int64_t dilation = 1);

// ---- Arithmetic ----

inline Value IsNan(Value x) { return NotEqual(x, x); }
inline Value Detached(Value x) { return Aten("detach.default", {x}); }
// As frontend::kSpecialFunction, for operands of any dtypes that broadcast. The result is f64.
Value Special(std::string_view name, Values operands);
inline Value Log1p(Value x) { return Unary(ScalarOp::kLog1p, x); }
inline Value Rsqrt(Value x) { return 1 / Sqrt(x); }
inline Value Sigmoid(Value x) { return 1 / (1 + Exp(-x)); }
inline Value LogSigmoid(Value x) { return Min(x, 0) - Log1p(Exp(-Abs(x))); }
// x * log(y), and 0 where x is 0.
inline Value XLogY(Value x, Value y) { return Select(Equal(x, 0) & ~IsNan(y), 0, x * Log(y)); }
// `formula` of a size, worked out in f64, as a rank-0 tensor of `like`'s dtype. The formula is
// given a double, or a tensor if the size is symbolic.
template <typename OfSize>
Value ScalarFromSize(Value like, Size size, OfSize formula) {
  if (size.is_static()) return ScalarLike(like, formula(static_cast<double>(size.hint())));
  return Cast(formula(SizeValue(like.module(), size, DType::kF64)), like.dtype());
}
double LargestFinite(DType dtype);
Value Scaled(Value x, Scalar factor);
Value Power(Value x, Scalar exponent);
// x itself, once it is known to be of a float dtype.
Value RequireFloat(Value x);

// `self` as the dtype of its sum or product.
Value Summand(const Op& op);
Value ReduceOver(ScalarOp combine, Value x, const Ints& axes, bool keep_dims);
Value Sum(Value x, const Ints& axes, bool keep_dims = false);
Value Mean(Value x, const Ints& axes, bool keep_dims = false);
Value VectorNorm(Value x, double order, const Ints& axes, bool keep_dims);
Value LogSoftmax(Value x, const Ints& axes);
// Whether each element survives a dropout of probability `p`, by the op's random stream.
Value DropoutMask(const Op& op, const Sizes& shape, double p);
Value ApplyDropout(Value x, Value mask, double p);

}  // namespace frit::aten
