// The ops of object detectors, as torchvision has them.

#include "frit/frontend/host_ops/host_ops.h"
#include "frit/frontend/ops/masks.h"
#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

// The positions of the boxes that are kept, best first.
Values FindKept(const Op& op) {
  const Value scores = op["scores"].value();
  Require(scores.rank() == 1 && op["dets"].value().sizes() == Sizes{scores.dim(0), 4},
          "needs four corners and a score for each box, not ", op["dets"].value(), " and ", scores);
  Module& module = op.module();
  const Value order = Argsort(scores, 0, /*descending=*/true);
  const Value kept = Call(
      module, frontend::kSuppressOverlaps,
      {Gather(Widen(op["dets"].value()), {order}, {0}),
       Fill(module, order.sizes(), true, DType::kBool),
       Fill(module, {}, op["iou_threshold"].real(), DType::kF64), SizeValue(module, order.dim(0))});
  return {Gather(order, {TruePositions(kept)}, {0})};
}

// A region is the number of its image, and then two corners.
std::pair<Value, Value> ImagesAndBoxes(const Op& op, Size num_images) {
  const Value regions = Widen(op["rois"].value());
  Require(regions.rank() == 2 && regions.dim(1) == 5, "each region needs five numbers, not ",
          regions);
  const Value images = Cast(Flatten(Narrow(regions, 1, 0, 1)), DType::kI64);
  Assert(GreaterEqual(images, 0) & Less(images, num_images), "a region's image is out of range");
  return {images, Detached(Narrow(regions, 1, 1, 4))};
}

// The op, or its gradient if it has a shape.
Value RoiAlign(const Op& op) {
  const Value x = op.operand(0);
  Require(x.rank() == 4, "needs four axes, not ", x);
  const bool is_gradient = !Optional(op, "batch_size").is_none();
  const auto [images, boxes] = ImagesAndBoxes(op, is_gradient ? op["batch_size"].size() : x.dim(0));
  Arguments arguments = {Transpose(Widen(x), {0, 2, 3, 1}),
                         boxes,
                         images,
                         Ints{op["pooled_height"].integer(), op["pooled_width"].integer()},
                         op["spatial_scale"],
                         op["sampling_ratio"],
                         op["aligned"]};
  if (is_gradient)
    arguments.emplace_back(Sizes{op["batch_size"].size(), op["height"].size(), op["width"].size(),
                                 op["channels"].size()});
  const Value result =
      Call(op.module(), is_gradient ? frontend::kRoiAlignGradient : frontend::kRoiAlign, arguments);
  return Cast(Transpose(result, {0, 3, 1, 2}), x.dtype());
}

// Gathers each tap's four neighbours, with the channels last, and then multiplies once.
Value DeformableConvolution(const Op& op) {
  const Value x = Widen(RequireFloat(op["input"].value()));
  const Value weight = Widen(op["weight"].value());
  const Value given = Widen(op["offset"].value());
  const int64_t groups = op["groups"].integer();
  const int64_t offset_groups = op["offset_groups"].integer();
  Require(x.rank() == 4 && weight.rank() == 4 && given.rank() == 4 && groups > 0 &&
              offset_groups > 0 && x.dim(1) == weight.dim(1) * groups &&
              x.dim(1) % offset_groups == 0 && weight.dim(0) % groups == 0,
          "cannot convolve ", x, " with ", weight, " in ", groups, " and ", offset_groups,
          " groups");
  // The axes of a sample: the image, the result's row and column, the window's, and the group.
  Sizes shape = {x.dim(0), 0, 0, weight.dim(2), weight.dim(3), offset_groups};
  Values regular;
  for (const int axis : {0, 1}) {
    const auto read = [&](std::string_view name) {
      return op[absl::StrCat(name, axis == 0 ? "_h" : "_w")].integer();
    };
    Require(read("dilation") > 0 && read("pad") >= 0,
            "needs a positive dilation, and no negative padding");
    const Value taps = WindowPositions(op.module(), x.dim(2 + axis) + 2 * read("pad"),
                                       weight.dim(2 + axis), read("stride"), read("dilation"));
    Sizes own(6, 1);
    own[1 + axis] = shape[1 + axis] = taps.dim(0);
    own[3 + axis] = taps.dim(1);
    regular.push_back(Cast(Reshape(taps - read("pad"), own), x.dtype()));
  }
  const auto by_sample = [&](Value maps, int64_t count) {
    const Sizes wanted = {shape[0], offset_groups * shape[3] * shape[4] * count, shape[1],
                          shape[2]};
    Require(maps.sizes() == wanted, "the offsets or the mask must be ", ToString(wanted), ", not ",
            maps);
    return Transpose(
        Reshape(maps, {shape[0], offset_groups, shape[3], shape[4], count, shape[1], shape[2]}),
        {4, 0, 5, 6, 2, 3, 1});
  };
  const Value offsets = by_sample(given, 2);
  // For each axis, the two nearest pixels and their weights. One outside the image weighs nothing.
  std::vector<std::pair<Value, Value>> neighbours[2];
  for (const int axis : {0, 1}) {
    const Value at = regular[axis] + Reshape(Narrow(offsets, 0, axis, 1), shape);
    const Value low = Floor(at);
    for (const auto& [pixel, share] :
         {std::pair(low, 1 - (at - low)), std::pair(low + 1, at - low)}) {
      const Value is_inside = GreaterEqual(pixel, 0) & Less(pixel, x.dim(2 + axis));
      neighbours[axis].emplace_back(Cast(Select(is_inside, pixel, 0), DType::kI64),
                                    Select(is_inside, share, 0));
    }
  }
  const Value image =
      Reshape(Transpose(x, {0, 2, 3, 1}),
              {x.dim(0), x.dim(2), x.dim(3), offset_groups, x.dim(1) / offset_groups});
  const Value mask =
      Flag(op, "use_mask") ? Reshape(by_sample(Widen(op["mask"].value()), 1), shape) : Value();
  Value samples;
  for (const auto& [row, row_share] : neighbours[0]) {
    for (const auto& [column, share] : neighbours[1]) {
      const Value pixels =
          Gather(image, {Positions(row, 0), row, column, Positions(row, 5)}, {0, 1, 2, 3});
      const Value term = pixels * Unsqueeze(mask ? row_share * share * mask : row_share * share, 6);
      samples = samples ? samples + term : term;
    }
  }
  const Size taps = shape[3] * shape[4];
  const Size pixels = shape[0] * shape[1] * shape[2];
  const Value patches =
      Transpose(Reshape(samples, {pixels, taps, groups, weight.dim(1)}), {2, 0, 1, 3});
  const Value filters = Reshape(Transpose(weight, {0, 2, 3, 1}),
                                {groups, weight.dim(0) / groups, taps * weight.dim(1)});
  const Value sums =
      Matmul(Reshape(patches, {groups, pixels, filters.dim(2)}), filters, false, true);
  const Value y =
      Reshape(Transpose(sums, {1, 0, 2}), {shape[0], shape[1], shape[2], weight.dim(0)});
  return Cast(Transpose(y + Widen(op["bias"].value()), {0, 3, 1, 2}), op.operand(0).dtype());
}

const bool kRegistered = [] {
  DefineFromData("torchvision.nms.default(Tensor dets, Tensor scores, float iou_threshold)",
                 FindKept, [](const Op& op) { return Found(op); });
  Define(
      "torchvision.roi_align.default(Tensor input, Tensor rois, float spatial_scale, int "
      "pooled_height, int pooled_width, int sampling_ratio, bool aligned)",
      RoiAlign, kHasEffects);
  Define(
      "torchvision._roi_align_backward.default(Tensor grad, Tensor rois, float spatial_scale, int "
      "pooled_height, int pooled_width, int batch_size, int channels, int height, int width, int "
      "sampling_ratio, bool aligned)",
      RoiAlign, kHasEffects);
  Define(
      "torchvision.deform_conv2d.default(Tensor input, Tensor weight, Tensor offset, Tensor mask, "
      "Tensor bias, int stride_h, int stride_w, int pad_h, int pad_w, int dilation_h, int "
      "dilation_w, int groups, int offset_groups, bool use_mask)",
      DeformableConvolution);
  return true;
}();

}  // namespace
}  // namespace frit::aten
