// Ops that make tensors, read their shapes, or move their elements.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "frit/frontend/import/onnx/node.h"

namespace frit::onnx_import {
namespace {

using aten::Spliced;

Value ListOf(const Node& node, const Sizes& sizes) {
  if (sizes.is_static()) return aten::IntsConstant(node.module, {std::ssize(sizes)}, sizes.hints());
  Values elements;
  for (const Size& size : sizes) elements.push_back(Reshape(SizeValue(node.module, size), {1}));
  return aten::Join(elements, 0);
}

Value ConstantOf(const Node& node) {
  Require(node.attributes.size() == 1, "it needs one attribute");
  const Argument& value = node.attributes.begin()->second;
  if (value.Is<Ints>()) return ListOf(node, value.ints());
  if (value.Is<Floats>()) {
    const TensorType type{DType::kF32, {std::ssize(value.floats())}};
    return Constant(node.module, Tensor::FromDoubles(type, value.floats()));
  }
  if (value.Is<Scalar>()) {
    return Fill(node.module, {}, value.scalar(),
                value.scalar().is_float() ? DType::kF32 : DType::kI64);
  }
  if (!value.Is<Tensor>()) Unsupported("the dtype string is not supported");
  const Tensor& tensor = value.tensor();
  return tensor.num_elements() == 1
             ? Fill(node.module, tensor.shape(), tensor.Get(0), tensor.dtype())
             : Constant(node.module, tensor);
}

Value ConstantOfShape(const Node& node) {
  const Sizes shape = node.SizesIn(0).value_or(Sizes());
  if (node["value"].is_none()) return Fill(node.module, shape, 0, DType::kF32);
  const Tensor& value = node["value"].tensor();
  Require(value.num_elements() == 1, "'value' must be one number, not ", value.type());
  return Fill(node.module, shape, value.Get(0), value.dtype());
}

// A guard keeps the size simple, unless it depends on data and so may fail in any call.
Size AtLeastZero(const Size& size) {
  return MayBeEmpty(Max(size, 0)) ? Max(size, 0) : size > 0 ? size : 0;
}

// Null unless the bounds are whole, and one is symbolic.
Value RangeOfSizes(const Node& node, const std::vector<SizeNumber>& bounds) {
  if (std::ranges::all_of(bounds, &SizeNumber::is_plain) ||
      !std::ranges::all_of(bounds, &SizeNumber::is_whole) || bounds[2].AsSize() == 0) {
    return {};
  }
  const Size start = bounds[0].AsSize();
  const Size step = bounds[2].AsSize();
  const Size distance = bounds[1].AsSize() - start;
  const Size count = step > 0 ? CeilDiv(distance, step) : CeilDiv(-distance, -step);
  return Cast(aten::Steps(node.module, AtLeastZero(count), start, step), node.in(0).dtype());
}

Value RangeOf(const Node& node) {
  std::vector<SizeNumber> bounds;
  for (size_t index = 0; index < 3; ++index) {
    Require(node.in(index).numel() == 1, "input ", index, " must be one number");
    bounds.push_back(node.Numbers(index)[0]);
  }
  if (const Value range = RangeOfSizes(node, bounds)) return range;
  Arguments arguments;
  for (const SizeNumber& bound : bounds) arguments.emplace_back(bound.Pin());
  // A double cannot tell large integers apart.
  const auto is_below = [&](const Argument& a, const Argument& b) {
    return IsFloat(node.in(0).dtype()) ? a.real() < b.real() : a.integer() < b.integer();
  };
  const double step = arguments[2].real();
  if (step != 0 && !is_below(arguments[step < 0], arguments[step > 0])) {
    return Fill(node.module, {0}, 0, node.in(0).dtype());
  }
  arguments.emplace_back(node.in(0).dtype());
  return node.Call("arange.start_step", std::move(arguments));
}

Value HammingWindow(const Node& node) {
  const Size size = node.SizeIn(0);
  const Size period = node["periodic"].boolean() ? size : size - 1;
  const double alpha = node.opset < 29 ? 25.0 / 46 : node["alpha"].real();
  const double beta = node.opset < 29 ? 21.0 / 46 : node["beta"].real();
  const Value angles =
      Cast(Arange(node.module, size), DType::kF64) * (2 * std::numbers::pi) / period;
  return Cast(alpha - beta * node.Call("cos.default", {angles}),
              DTypeOfCode(node["output_datatype"].integer()));
}

Value EyeLike(const Node& node) {
  const Value x = node.in(0);
  Require(x.rank() == 2, "needs a matrix, not ", x);
  const DType dtype = node["dtype"].is_none() ? x.dtype() : DTypeOfCode(node["dtype"].integer());
  return Cast(Equal(aten::Positions(x, 1) - aten::Positions(x, 0), node["k"].integer()), dtype);
}

Value ShapeOf(const Node& node) {
  const Sizes& shape = node.in(0).sizes();
  const int64_t rank = std::ssize(shape);
  const auto bound = [&](const char* name, int64_t otherwise) {
    const int64_t given = node[name].is_none() ? otherwise : node[name].integer();
    return std::clamp<int64_t>(given < 0 ? given + rank : given, 0, rank);
  };
  const int64_t start = bound("start", 0);
  return ListOf(node,
                Sizes(shape.begin() + start, shape.begin() + std::max(start, bound("end", rank))));
}

Value Reshaped(const Node& node) {
  const Value x = node.in(0);
  Sizes shape = node.SizesIn(1, "shape").value_or(Sizes());
  const bool allows_zero = node["allowzero"].boolean();
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const bool is_own = axis < x.rank() && Same(shape[axis], x.dim(axis));
    if (!allows_zero && !is_own && shape[axis] == 0) shape[axis] = x.dim(axis);
  }
  return node.Call("reshape.default", {x, shape});
}

Value Flattened(const Node& node) {
  const Value x = node.in(0);
  const int64_t axis = node["axis"].integer() == x.rank() ? x.rank() : node.Axis(x.rank());
  return Reshape(x,
                 {aten::CountOver(x, Iota(axis)), aten::CountOver(x, aten::Range(axis, x.rank()))});
}

Value Squeezed(const Node& node) {
  const Value x = node.in(0);
  const std::optional<Ints> axes = node.StaticInts(1, "axes");
  if (!axes) return node.Call("squeeze.default", {x});
  return Reshape(x, Permute(x.sizes(), aten::OtherAxes(aten::AxesOf(x, *axes), x.rank())));
}

Value Unsqueezed(const Node& node) {
  Sizes shape = node.in(0).sizes();
  Ints axes = node.StaticInts(1, "axes").value_or(Ints());
  const int64_t rank = std::ssize(shape) + std::ssize(axes);
  axes = primitives::Normalized(axes, rank);
  primitives::CheckAxes(axes, rank);
  std::ranges::sort(axes);
  for (int64_t axis : axes) shape = Spliced(shape, axis, axis, {1});
  return Reshape(node.in(0), shape);
}

Value Transposed(const Node& node) {
  Ints reversed = Iota(node.in(0).rank());
  std::ranges::reverse(reversed);
  return Transpose(node.in(0), node.IntsOr("perm", reversed));
}

Items Split(const Node& node) {
  const Value x = node.in(0);
  const int64_t axis = node.Axis(x.rank());
  const int64_t count = std::ssize(node.wants_output);
  Sizes sizes = node.SizesIn(1, "split").value_or(Sizes());
  for (Size left = x.dim(axis); !node.optional(1) && std::ssize(sizes) < count;) {
    const Size share = CeilDiv(x.dim(axis), count);
    left -= sizes.emplace_back(std::ssize(sizes) + 1 == count ? left : std::min(share, left));
  }
  const Values pieces = node.Create("split_with_sizes.default", {x, sizes, axis}).results();
  return {pieces.begin(), pieces.end()};
}

// The lesser of a slice's bound and its axis's length. Where the axis is a table of positions, or
// the bound stands for infinity, only one answer is likely, and a guard keeps the size simple.
Size Clipped(const Size& bound, const Size& length) {
  constexpr int64_t kLargestLikelyBound = 1 << 24;
  if (bound.hint() >= kMaxElements && bound.is_static()) return length;
  if (bound.is_static() && bound.hint() <= kLargestLikelyBound) return Min(bound, length);
  if (KnownAtMost(length, bound)) return length;
  if (MayBeEmpty(bound) || MayBeEmpty(length)) return Min(bound, length);
  return bound <= length ? bound : length;
}

// A bound as a position from `least` to the axis's length plus `slack`.
Size PositionOf(const Size& bound, const Size& length, int64_t least, int64_t slack) {
  if (bound >= 0) return Clipped(bound, length + slack);
  const bool is_far = bound.is_static() && bound.hint() < -kMaxElements;
  return length - Clipped(is_far ? kMaxElements : -bound, length - least);
}

Value Sliced(const Node& node) {
  Value x = node.in(0);
  const Sizes starts = node.SizesIn(1, "starts").value_or(Sizes());
  const Sizes ends = node.SizesIn(2, "ends").value_or(Sizes());
  const Ints axes = aten::AxesOf(x, node.StaticInts(3, "axes").value_or(Iota(std::ssize(starts))));
  const Ints steps = node.StaticInts(4).value_or(Ints(starts.size(), 1));
  Require(
      ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
      "its starts, ends, axes and steps differ in length");
  for (size_t index = 0; index < axes.size(); ++index) {
    const Size length = x.dim(axes[index]);
    const int64_t step = std::clamp(steps[index], -kMaxElements, kMaxElements);
    Require(step != 0, "a step cannot be 0");
    if (step > 0 ? IsAlwaysZero(length) : length == 0) continue;
    const int64_t slack = step > 0 ? 0 : -1;
    Size start = PositionOf(starts[index], length, 0, slack);
    const Size end = PositionOf(ends[index], length, slack, slack);
    // A start past the end leaves nothing, whether or not it is clipped.
    if (step > 0 && KnownAtMost(0, starts[index]) && !MayBeEmpty(end) && starts[index] < end)
      start = starts[index];
    const Size distance = AtLeastZero(step > 0 ? end - start : start - end);
    x = Same(distance, 0)
            ? aten::Narrow(x, axes[index], 0, 0)
            : aten::Narrow(x, axes[index], start, CeilDiv(distance, std::abs(step)), step);
  }
  return x;
}

// Where the elements of a padded axis come from.
Value PaddedPositions(const Node& node, Size length, Size before, Size after) {
  const std::string& mode = node["mode"].string();
  Require(length > 0, "cannot pad an empty axis from its own elements");
  CheckShape({before.hint(), after.hint()});
  const Value positions = aten::Steps(node.module, before + length + after, -before);
  if (mode == "edge" || Same(length, 1)) return Min(Max(positions, 0), length - 1);
  if (mode == "wrap") return (positions % length + length) % length;
  Require(mode == "reflect", "unknown mode '", mode, "'");
  const Size last = length - 1;
  return last - Abs(Abs(positions) % Max(2 * last, 1) - last);
}

Value PaddedWithConstant(const Node& node, const Sizes& before, const Sizes& after) {
  const Value x = node.in(0);
  const Value given = node.optional(2);
  const bool has_value = given && !given.is_empty();
  if (const std::optional<Scalar> value = has_value ? node.NumberIn(2) : Scalar(0)) {
    return aten::PadOrCrop(x, before, after, *value);
  }
  const Value is_inside =
      aten::PadOrCrop(Fill(node.module, x.sizes(), true, DType::kBool), before, after);
  return Select(is_inside, aten::PadOrCrop(x, before, after), Reshape(given, {}));
}

Value Padded(const Node& node) {
  Value x = node.in(0);
  const Sizes pads = node.SizesIn(1, "pads").value_or(Sizes());
  const Ints axes = aten::AxesOf(x, node.StaticInts(3).value_or(Iota(x.rank())));
  Require(pads.size() == 2 * axes.size(), "needs two pads for each axis, not ", ToString(pads));
  Sizes before(x.rank());
  Sizes after(x.rank());
  for (size_t index = 0; index < axes.size(); ++index) {
    before[axes[index]] = pads[index];
    after[axes[index]] = pads[axes.size() + index];
  }
  const auto take_crops = [](Sizes& amounts) {
    Sizes crops(amounts.size());
    for (size_t axis = 0; axis < amounts.size(); ++axis) {
      Size& amount = amounts[axis];
      if (amount.is_static()) amount = std::clamp(amount.hint(), -kMaxElements, kMaxElements);
      if (KnownAtMost(amount, 0) || amount < 0) std::swap(amount, crops[axis]);
    }
    return crops;
  };
  const Sizes crop_before = take_crops(before);
  const Sizes crop_after = take_crops(after);
  // A crop may reach into the other side's constants.
  if (node["mode"].string() == "constant") {
    return aten::PadOrCrop(PaddedWithConstant(node, before, after), crop_before, crop_after);
  }
  x = aten::PadOrCrop(x, crop_before, crop_after);
  for (int64_t axis : axes) {
    if (Same(before[axis], 0) && Same(after[axis], 0)) continue;
    x = aten::IndexSelect(x, axis, PaddedPositions(node, x.dim(axis), before[axis], after[axis]));
  }
  return x;
}

Value BetweenDepthAndSpace(const Node& node) {
  const Value x = node.in(0);
  const int64_t block = node["blocksize"].integer();
  Require(x.rank() == 4 && block >= 1 && block < 1 << 16, "cannot take blocks of ", block, " from ",
          x);
  const Size n = x.dim(0), c = x.dim(1), h = x.dim(2), w = x.dim(3);
  const std::string& mode = node["mode"].string();
  Require(mode == "DCR" || mode == "CRD", "unknown mode '", mode, "'");
  if (node.op_type == "SpaceToDepth") {
    if (mode == "CRD") return node.Call("pixel_unshuffle.default", {x, block});
    return Reshape(
        Transpose(Reshape(x, {n, c, h / block, block, w / block, block}), {0, 3, 5, 1, 2, 4}),
        {n, c * block * block, h / block, w / block});
  }
  if (mode == "CRD") return node.Call("pixel_shuffle.default", {x, block});
  const Size depth = c / block / block;
  return Reshape(Transpose(Reshape(x, {n, block, block, depth, h, w}), {0, 3, 4, 1, 5, 2}),
                 {n, depth, h * block, w * block});
}

Value Triangle(const Node& node) {
  const Value x = node.in(0);
  Require(x.rank() >= 2, "needs matrices, not ", x);
  const Value diagonal = aten::Positions(x, x.rank() - 1) - aten::Positions(x, x.rank() - 2);
  const Value k = node.optional(1) ? Reshape(node.in(1), {}) : ScalarLike(diagonal, 0);
  return Select(node["upper"].boolean() ? GreaterEqual(diagonal, k) : LessEqual(diagonal, k), x, 0);
}

const bool kRegistered = [] {
  Define("Constant", ConstantOf);
  Define("ConstantOfShape", ConstantOfShape);
  Define("Range", RangeOf);
  Define("HammingWindow", HammingWindow);
  Define("EyeLike", EyeLike);
  Define("Shape", ShapeOf);
  Define("Size", [](const Node& node) { return SizeValue(node.module, node.in(0).numel()); });
  Define("Reshape", Reshaped);
  Define("Flatten", Flattened);
  Define("Squeeze", Squeezed);
  Define("Unsqueeze", Unsqueezed);
  Define("Transpose", Transposed);
  Define("Concat",
         [](const Node& node) { return aten::Join(node.tensors(), node.Axis(node.in(0).rank())); });
  DefineMany("Split", Split);
  Define("Slice", Sliced);
  Define("Expand", [](const Node& node) {
    const Sizes shape = node.SizesIn(1).value_or(Sizes());
    return BroadcastTo(node.in(0), BroadcastShapes(node.in(0).sizes(), shape));
  });
  Define("Tile", [](const Node& node) {
    return node.Call("repeat.default", {node.in(0), node.SizesIn(1).value_or(Sizes())});
  });
  Define("Pad", Padded);
  Define("DepthToSpace SpaceToDepth", BetweenDepthAndSpace);
  Define("Trilu", Triangle);
  return true;
}();

}  // namespace
}  // namespace frit::onnx_import
