// The ops of object detectors.

#include "frit/frontend/host_ops/host_ops.h"
#include "frit/frontend/import/onnx/node.h"
#include "frit/frontend/ops/masks.h"

namespace frit::onnx_import {
namespace {

// The least corner, and then the greatest.
Value CornersOf(const Node& node) {
  const Value first = aten::Narrow(node.in(0), 2, 0, 2);
  const Value second = aten::Narrow(node.in(0), 2, 2, 2);
  if (node["center_point_box"].boolean())
    return Concat({first - second / 2, first + second / 2}, 2);
  return Concat({Min(first, second), Max(first, second)}, 2);
}

Value NonMaxSuppression(const Node& node) {
  const Value scores = node.in(1);
  Require(scores.rank() == 3 && node.in(0).sizes() == Sizes{scores.dim(0), scores.dim(2), 4},
          "the scores ", scores, " do not fit the boxes ", node.in(0));
  const auto number = [&](size_t index, DType dtype) {
    return node.optional(index) ? Cast(Reshape(node.in(index), {}), dtype)
                                : Fill(node.module, {}, 0, dtype);
  };
  const Value order = Argsort(scores, 2, /*descending=*/true);
  const Value candidates =
      node.optional(4) ? Greater(aten::TakeAlong(scores, 2, order), number(4, scores.dtype()))
                       : Fill(node.module, order.sizes(), true, DType::kBool);
  const Value boxes = Gather(CornersOf(node), {aten::Positions(order, 0), order}, {0, 1});
  const Value kept = aten::TruePositions(
      node.Call(frontend::kSuppressOverlaps,
                {boxes, candidates, number(3, DType::kF64), number(2, DType::kI64)}));
  Values columns = aten::Unraveled(kept, order.sizes());
  columns[2] = Gather(aten::Flatten(order), {kept}, {0});
  return node.Call("stack.default", {columns, 1});
}

Value RoiAlign(const Node& node) {
  const Value x = node.in(0);
  Require(x.rank() == 4, "needs four axes, not ", x);
  const std::string& mode = node["mode"].string();
  const std::string& origin = node["coordinate_transformation_mode"].string();
  Require(mode == "avg" || mode == "max", "unknown mode '", mode, "'");
  Require(origin == "half_pixel" || origin == "output_half_pixel", "unknown transformation '",
          origin, "'");
  const Value images = node.in(2);
  Assert(GreaterEqual(images, 0) & Less(images, x.dim(0)), "a region's image is out of range");
  const Value pooled = node.Call(
      frontend::kRoiAlign,
      {Transpose(aten::Widen(x), {0, 2, 3, 1}), aten::Widen(node.in(1)), Cast(images, DType::kI64),
       Ints{node["output_height"].integer(), node["output_width"].integer()}, node["spatial_scale"],
       node["sampling_ratio"], node.opset >= 16 && origin == "half_pixel", mode == "max"});
  return Cast(Transpose(pooled, {0, 3, 1, 2}), x.dtype());
}

// A sample outside the image is zero, so the padding may be done first.
Value DeformConv(const Node& node) {
  const Value x = node.in(0);
  const Value weight = node.in(1);
  if (x.rank() != 4) Unsupported("it is supported only in two dimensions");
  const Ints pads = node.IntsOr("pads", {0, 0, 0, 0});
  const Ints strides = node.IntsOr("strides", {1, 1});
  const Ints dilations = node.IntsOr("dilations", {1, 1});
  const Value bias =
      node.optional(3) ? node.in(3) : Fill(node.module, {weight.dim(0)}, 0, x.dtype());
  const bool has_mask = static_cast<bool>(node.optional(4));
  return Call(node.module, "torchvision.deform_conv2d.default",
              {aten::PadOrCrop(x, {pads[0], pads[1]}, {pads[2], pads[3]}), weight, node.in(2),
               has_mask ? node.in(4) : bias, bias, strides[0], strides[1], 0, 0, dilations[0],
               dilations[1], node["group"], node["offset_group"], has_mask});
}

const bool kRegistered = (Define("NonMaxSuppression", NonMaxSuppression),
                          Define("RoiAlign", RoiAlign), Define("DeformConv", DeformConv), true);

}  // namespace
}  // namespace frit::onnx_import
