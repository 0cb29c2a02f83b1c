// Ops that make tensors, read their shapes, or move their elements.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "frit/frontend/import/onnx/node.h"

namespace frit::onnx_import {
namespace {

using aten::Spliced;

Value ListOf(const Node& node, const Ints& values) {
  return aten::IntsConstant(node.module, {std::ssize(values)}, values);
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
  const Shape shape = node.StaticInts(0).value_or(Shape());
  if (node["value"].is_none()) return Fill(node.module, shape, 0, DType::kF32);
  const Tensor& value = node["value"].tensor();
  Require(value.num_elements() == 1, "'value' must be one number, not ", value.type());
  return Fill(node.module, shape, value.Get(0), value.dtype());
}

Value RangeOf(const Node& node) {
  Arguments arguments;
  for (size_t index = 0; index < 3; ++index) {
    Require(node.in(index).num_elements() == 1, "input ", index, " must be one number");
    arguments.emplace_back(node.Static(index).Get(0));
  }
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
  const int64_t size = node.StaticInt(0);
  const int64_t period = node["periodic"].boolean() ? size : size - 1;
  const double alpha = node.opset < 29 ? 25.0 / 46 : node["alpha"].real();
  const double beta = node.opset < 29 ? 21.0 / 46 : node["beta"].real();
  const Value angles =
      Cast(Arange(node.module, size), DType::kF64) * (2 * std::numbers::pi) / period;
  return Cast(alpha - beta * node.Call("cos.default", {angles}),
              DTypeOfCode(node["output_datatype"].integer()));
}

Value EyeLike(const Node& node) {
  const Value x = node.in(0);
  Require(x.rank() == 2, "needs a matrix, not ", x.type());
  const DType dtype = node["dtype"].is_none() ? x.dtype() : DTypeOfCode(node["dtype"].integer());
  return Cast(Equal(aten::Positions(x, 1) - aten::Positions(x, 0), node["k"].integer()), dtype);
}

Value ShapeOf(const Node& node) {
  const Shape& shape = node.in(0).shape();
  const int64_t rank = std::ssize(shape);
  const auto bound = [&](const char* name, int64_t otherwise) {
    const int64_t given = node[name].is_none() ? otherwise : node[name].integer();
    return std::clamp<int64_t>(given < 0 ? given + rank : given, 0, rank);
  };
  const int64_t start = bound("start", 0);
  return ListOf(node,
                Ints(shape.begin() + start, shape.begin() + std::max(start, bound("end", rank))));
}

Value Reshaped(const Node& node) {
  const Value x = node.in(0);
  Shape shape = node.StaticInts(1, "shape").value_or(Shape());
  const bool allows_zero = node["allowzero"].boolean();
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 0 && !allows_zero) shape[axis] = x.size(axis);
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
  return Reshape(x, Permute(x.shape(), aten::OtherAxes(aten::AxesOf(x, *axes), x.rank())));
}

Value Unsqueezed(const Node& node) {
  Shape shape = node.in(0).shape();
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
  Ints sizes = node.StaticInts(1, "split").value_or(Ints());
  for (int64_t left = x.size(axis); !node.optional(1) && std::ssize(sizes) < count;) {
    left -= sizes.emplace_back(std::min(left, CeilDiv(x.size(axis), count)));
  }
  const Values pieces = node.Create("split_with_sizes.default", {x, sizes, axis}).results();
  return {pieces.begin(), pieces.end()};
}

Value Sliced(const Node& node) {
  Value x = node.in(0);
  const Ints starts = node.StaticInts(1, "starts").value_or(Ints());
  const Ints ends = node.StaticInts(2, "ends").value_or(Ints());
  const Ints axes = aten::AxesOf(x, node.StaticInts(3, "axes").value_or(Iota(std::ssize(starts))));
  const Ints steps = node.StaticInts(4).value_or(Ints(starts.size(), 1));
  Require(
      ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
      "its starts, ends, axes and steps differ in length");
  for (size_t index = 0; index < axes.size(); ++index) {
    const int64_t length = x.size(axes[index]);
    const int64_t step = std::clamp(steps[index], -kMaxElements, kMaxElements);
    Require(step != 0, "a step cannot be 0");
    if (length == 0) continue;
    const int64_t last = step > 0 ? length : length - 1;
    const auto bound = [&](int64_t given, int64_t least) {
      return std::clamp(given < 0 ? given + length : given, least, last);
    };
    const int64_t start = bound(starts[index], 0);
    const int64_t distance = (bound(ends[index], step > 0 ? 0 : -1) - start) * (step > 0 ? 1 : -1);
    const int64_t size = CeilDiv(std::max<int64_t>(distance, 0), std::abs(step));
    x = aten::Narrow(x, axes[index], size == 0 ? 0 : start, size, step);
  }
  return x;
}

// Where the elements of a padded axis come from.
Value PaddedPositions(const Node& node, int64_t length, int64_t before, int64_t after) {
  const std::string& mode = node["mode"].string();
  Require(length > 0, "cannot pad an empty axis from its own elements");
  CheckShape({before, after});
  const Value positions = aten::Steps(node.module, before + length + after, -before);
  if (mode == "edge" || length == 1) return Min(Max(positions, 0), length - 1);
  if (mode == "wrap") return (positions % length + length) % length;
  Require(mode == "reflect", "unknown mode '", mode, "'");
  return length - 1 - Abs(Abs(positions) % (2 * (length - 1)) - (length - 1));
}

Value PaddedWithConstant(const Node& node, const Ints& before, const Ints& after) {
  const Value x = node.in(0);
  const Value given = node.optional(2);
  const bool has_value = given && given.num_elements() > 0;
  if (const std::optional<Scalar> value = has_value ? node.NumberIn(2) : Scalar(0)) {
    return aten::PadOrCrop(x, before, after, *value);
  }
  const Value is_inside =
      aten::PadOrCrop(Fill(node.module, x.shape(), true, DType::kBool), before, after);
  return Select(is_inside, aten::PadOrCrop(x, before, after), Reshape(given, {}));
}

Value Padded(const Node& node) {
  Value x = node.in(0);
  const Ints pads = node.StaticInts(1, "pads").value_or(Ints());
  const Ints axes = aten::AxesOf(x, node.StaticInts(3).value_or(Iota(x.rank())));
  Require(pads.size() == 2 * axes.size(), "needs two pads for each axis, not ", ToString(pads));
  Ints before(x.rank());
  Ints after(x.rank());
  for (size_t index = 0; index < axes.size(); ++index) {
    before[axes[index]] = pads[index];
    after[axes[index]] = pads[axes.size() + index];
  }
  const auto only = [](Ints amounts, int64_t low, int64_t high) {
    for (int64_t& amount : amounts) amount = std::clamp(amount, low, high);
    return amounts;
  };
  const Ints crop_before = only(before, -kMaxElements, 0);
  const Ints crop_after = only(after, -kMaxElements, 0);
  before = only(before, 0, kMaxElements);
  after = only(after, 0, kMaxElements);
  // A crop may reach into the other side's constants.
  if (node["mode"].string() == "constant") {
    return aten::PadOrCrop(PaddedWithConstant(node, before, after), crop_before, crop_after);
  }
  x = aten::PadOrCrop(x, crop_before, crop_after);
  for (int64_t axis : axes) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    x = aten::IndexSelect(x, axis, PaddedPositions(node, x.size(axis), before[axis], after[axis]));
  }
  return x;
}

Value BetweenDepthAndSpace(const Node& node) {
  const Value x = node.in(0);
  const int64_t block = node["blocksize"].integer();
  Require(x.rank() == 4 && block >= 1 && block < 1 << 16, "cannot take blocks of ", block, " from ",
          x.type());
  const int64_t n = x.size(0), c = x.size(1), h = x.size(2), w = x.size(3);
  const std::string& mode = node["mode"].string();
  Require(mode == "DCR" || mode == "CRD", "unknown mode '", mode, "'");
  if (node.op_type == "SpaceToDepth") {
    if (mode == "CRD") return node.Call("pixel_unshuffle.default", {x, block});
    return Reshape(
        Transpose(Reshape(x, {n, c, h / block, block, w / block, block}), {0, 3, 5, 1, 2, 4}),
        {n, c * block * block, h / block, w / block});
  }
  if (mode == "CRD") return node.Call("pixel_shuffle.default", {x, block});
  const int64_t depth = c / block / block;
  return Reshape(Transpose(Reshape(x, {n, block, block, depth, h, w}), {0, 3, 4, 1, 5, 2}),
                 {n, depth, h * block, w * block});
}

Value Triangle(const Node& node) {
  const Value x = node.in(0);
  Require(x.rank() >= 2, "needs matrices, not ", x.type());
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
  Define("Size", [](const Node& node) {
    return Fill(node.module, {}, node.in(0).num_elements(), DType::kI64);
  });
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
    const Shape shape = node.StaticInts(1).value_or(Shape());
    return BroadcastTo(node.in(0), BroadcastShapes(node.in(0).shape(), shape));
  });
  Define("Tile", [](const Node& node) {
    return node.Call("repeat.default", {node.in(0), node.StaticInts(1).value_or(Ints())});
  });
  Define("Pad", Padded);
  Define("DepthToSpace SpaceToDepth", BetweenDepthAndSpace);
  Define("Trilu", Triangle);
  return true;
}();

}  // namespace
}  // namespace frit::onnx_import
