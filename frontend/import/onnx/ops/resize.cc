// Resize, as a table of taps and weights for each axis, and GridSample.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "frit/frontend/import/onnx/node.h"

namespace frit::onnx_import {
namespace {

// The tables are built on the host.
constexpr int64_t kMaxTableEntries = 1 << 22;

struct ResizedAxis {
  int64_t axis;
  int64_t from;
  int64_t to = from;
  double scale = 1;
  double roi_start = 0;
  double roi_end = 1;
};

bool Crops(const Node& node) {
  return node["coordinate_transformation_mode"].string() == "tf_crop_and_resize";
}

bool HasSizes(const Node& node) { return node.optional(3) && node.in(3).num_elements() > 0; }

std::vector<ResizedAxis> AxesOf(const Node& node) {
  const Value x = node.in(0);
  std::vector<ResizedAxis> axes;
  for (int64_t axis :
       node["axes"].is_none() ? Iota(x.rank()) : aten::AxesOf(x, node["axes"].ints())) {
    axes.push_back({axis, x.size(axis)});
  }
  const auto list = [&](size_t input, size_t per_axis) {
    const Floats numbers = node.Static(input).ToDoubles();
    Require(numbers.size() == per_axis * axes.size(), "input ", input, " needs ",
            per_axis * axes.size(), " entries, not ", numbers.size());
    return numbers;
  };
  const bool has_sizes = HasSizes(node);
  const Floats given = list(has_sizes ? 3 : 2, 1);
  Floats scales = given;
  for (size_t index = 0; has_sizes && index < axes.size(); ++index)
    scales[index] /= axes[index].from;
  const bool keeps_ratio =
      has_sizes && !axes.empty() && node["keep_aspect_ratio_policy"].string() != "stretch";
  if (keeps_ratio) {
    const auto [least, most] = std::ranges::minmax(scales);
    std::ranges::fill(scales,
                      node["keep_aspect_ratio_policy"].string() == "not_larger" ? least : most);
  }
  const Floats roi = Crops(node) ? list(1, 2) : Floats();
  for (size_t index = 0; index < axes.size(); ++index) {
    ResizedAxis& axis = axes[index];
    if (axis.from == 0 && (!has_sizes || given[index] == 0)) continue;
    axis.scale = scales[index];
    Require(axis.from > 0 && axis.scale > 0 && axis.scale * axis.from < kMaxTableEntries,
            "cannot resize an axis of ", axis.from, " by ", axis.scale);
    // In f32, as ONNX's shape inference does it.
    const float extent = static_cast<float>(axis.scale) * static_cast<float>(axis.from);
    axis.to = static_cast<int64_t>(keeps_ratio ? std::round(extent)
                                   : has_sizes ? given[index]
                                               : extent);
    if (Crops(node))
      std::tie(axis.roi_start, axis.roi_end) = std::pair(roi[index], roi[axes.size() + index]);
    Require(std::abs(axis.roi_start) < 1e6 && std::abs(axis.roi_end) < 1e6,
            "the region is out of range");
  }
  return axes;
}

// Where a position of the result lies in the input.
template <typename Real>
Real SourceOf(const Node& node, const ResizedAxis& axis, Real position) {
  const std::string& mode = node["coordinate_transformation_mode"].string();
  const auto from = static_cast<Real>(axis.from);
  const auto to = static_cast<Real>(axis.to);
  const auto scale = static_cast<Real>(axis.scale);
  const Real middle = (position + 0.5f) / scale;
  if (mode == "half_pixel") return middle - 0.5f;
  if (mode == "pytorch_half_pixel") return to > 1 ? middle - 0.5f : 0;
  if (mode == "half_pixel_symmetric") return from / 2 * (1 - to / (scale * from)) + middle - 0.5f;
  if (mode == "tf_half_pixel_for_nn") return middle;
  if (mode == "asymmetric") return position / scale;
  if (mode == "align_corners") return to == 1 ? 0 : position * (from - 1) / (to - 1);
  Require(Crops(node), "unknown coordinate_transformation_mode '", mode, "'");
  const auto start = static_cast<Real>(axis.roi_start);
  const auto end = static_cast<Real>(axis.roi_end);
  return to == 1 ? (start + end) / 2 * (from - 1)
                 : start * (from - 1) + position * (end - start) * (from - 1) / (to - 1);
}

// The source position, for choices that its last bit can change. Sizes give an exact ratio. A scale
// or a region was rounded to f32, which only f32 arithmetic undoes: 1 / f32(1/3) is just under 3 in
// f64.
double SharpSourceOf(const Node& node, const ResizedAxis& axis, int64_t position) {
  if (!HasSizes(node) || Crops(node)) return SourceOf<float>(node, axis, position);
  return std::round(SourceOf<double>(node, axis, position) * 0x1p30) / 0x1p30;
}

double Nearest(const Node& node, const ResizedAxis& axis, int64_t position) {
  const double source = SharpSourceOf(node, axis, position);
  // As before opset 11.
  if (node["nearest_mode"].is_none())
    return axis.scale < 1 ? std::ceil(source) : std::floor(source);
  const std::string& mode = node["nearest_mode"].string();
  if (mode == "floor") return std::floor(source);
  if (mode == "ceil") return std::ceil(source);
  // ONNX Runtime treats a position this close to a half as a tie too.
  const double slack = HasSizes(node) && !Crops(node) ? 0 : 1e-6;
  if (mode == "round_prefer_ceil") return std::floor(source + 0.5 + slack);
  Require(mode == "round_prefer_floor", "unknown nearest_mode '", mode, "'");
  return std::ceil(source - 0.5 - slack);
}

double Filter(const Node& node, double distance) {
  const double x = std::abs(distance);
  if (node["mode"].string() == "linear") return std::max(1 - x, 0.0);
  const double a = node["cubic_coeff_a"].real();
  return x <= 1  ? ((a + 2) * x - (a + 3)) * x * x + 1
         : x < 2 ? ((x - 5) * x + 8) * x * a - 4 * a
                 : 0;
}

Value Interpolated(const Node& node, Value x, const ResizedAxis& axis) {
  const std::string& mode = node["mode"].string();
  const auto clamped = [&](double position) {
    return static_cast<int64_t>(std::clamp<double>(position, 0, axis.from - 1));
  };
  const auto take = [&](const Ints& positions) {
    if (positions == Iota(axis.from)) return x;
    return aten::IndexSelect(x, axis.axis, aten::IntsConstant(node.module, {axis.to}, positions));
  };
  Ints positions(axis.to);
  if (mode == "nearest") {
    for (int64_t index = 0; index < axis.to; ++index) {
      positions[index] = clamped(Nearest(node, axis, index));
    }
    return take(positions);
  }
  Require(mode == "linear" || mode == "cubic", "unknown mode '", mode, "'");
  const double shrink = node["antialias"].boolean() ? std::min(axis.scale, 1.0) : 1;
  const double reach = std::ceil((mode == "linear" ? 1 : 2) / shrink);
  Require(2 * reach * std::max<int64_t>(axis.to, 1) < kMaxTableEntries, "its filter is too wide");
  const auto taps = static_cast<int64_t>(2 * reach);
  positions.resize(axis.to * taps);
  Floats weights(positions.size());
  for (int64_t index = 0; index < axis.to; ++index) {
    const double source = SourceOf<double>(node, axis, index);
    const auto row = weights.begin() + index * taps;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const double position = std::floor(source) - reach + 1 + tap;
      positions[index * taps + tap] = clamped(position);
      const bool is_left_out = node["exclude_outside"].boolean() && clamped(position) != position;
      row[tap] = is_left_out ? 0 : Filter(node, (position - source) * shrink);
    }
    const double total = std::accumulate(row, row + taps, 0.0);
    for (int64_t tap = 0; tap < taps && total != 0; ++tap) row[tap] /= total;
  }
  const Shape shape = aten::Joined({axis.to, taps}, Shape(x.rank() - axis.axis - 1, 1));
  const Value windows =
      aten::IndexSelect(x, axis.axis, aten::IntsConstant(node.module, {axis.to, taps}, positions));
  return ReduceSum(
      windows * Constant(node.module, Tensor::FromDoubles({x.dtype(), shape}, weights)),
      {axis.axis + 1});
}

Value Resize(const Node& node) {
  const DType dtype = node.in(0).dtype();
  const bool blends = node["mode"].string() != "nearest";
  const std::vector<ResizedAxis> axes = AxesOf(node);
  // As in PyTorch and ONNX Runtime, a scale that is too near 1 to change a size does nothing.
  const auto keeps_size = [](const ResizedAxis& axis) { return axis.to == axis.from; };
  if (!Crops(node) && std::ranges::all_of(axes, keeps_size)) return node.in(0);
  Value x = blends ? Cast(node.in(0), aten::OpMath(aten::FloatType(dtype))) : node.in(0);
  Value is_inside;
  for (const ResizedAxis& axis : axes) {
    if (axis.scale == 1 && axis.roi_start == 0 && axis.roi_end == 1) continue;
    x = Interpolated(node, x, axis);
    if (!Crops(node)) continue;
    Ints inside;
    for (int64_t position = 0; position < axis.to; ++position) {
      const double source = SharpSourceOf(node, axis, position);
      inside.push_back(source >= 0 && source <= axis.from - 1);
    }
    const Value along =
        aten::Along(Constant(node.module, Tensor::FromInts({DType::kBool, {axis.to}}, inside)),
                    axis.axis, x.rank());
    is_inside = is_inside ? is_inside & along : along;
  }
  if (is_inside) x = Select(is_inside, x, node["extrapolation_value"].scalar());
  if (blends && !IsFloat(dtype)) {
    // Only ONNX Runtime defines this for the old versions, and it truncates.
    if (node.opset >= 11) x = Unary(ScalarOp::kRound, x);
    x = Min(Max(x, Scalar::Lowest(dtype)), Scalar::Highest(dtype));
  }
  return Cast(x, dtype);
}

// Upsample, and Resize before opset 11. Neither centres its pixels.
Items Upsample(Node node) {
  Value scales = node.optional(1);
  if (!scales) {
    const Floats given = node.opset < 7
                             ? Floats{1, 1, node["height_scale"].real(), node["width_scale"].real()}
                             : node["scales"].floats();
    scales = Constant(node.module, Tensor::FromDoubles({DType::kF32, {std::ssize(given)}}, given));
  }
  const std::string mode = node["mode"].string();
  Require(mode == "nearest" || mode == "linear" || mode == "bilinear", "unknown mode '", mode, "'");
  node.inputs = {node.in(0), Value(), scales};
  node.attributes = {{"mode", mode == "nearest" ? "nearest" : "linear"},
                     {"coordinate_transformation_mode", "asymmetric"},
                     {"antialias", 0},
                     {"exclude_outside", 0}};
  return {Resize(node)};
}

Value GridSample(const Node& node) {
  const auto code = [&](const char* attribute, const Strings& names) {
    const std::string& name = node[attribute].string();
    const auto found =
        std::ranges::find_if(names, [&](const auto& end) { return name.ends_with(end); });
    Require(found != names.end(), "unknown ", attribute, " '", name, "'");
    return found - names.begin();
  };
  return node.Call(
      "grid_sampler.default",
      {node.in(0), node.in(1), code("mode", {"linear", "nearest", "cubic"}),
       code("padding_mode", {"zeros", "border", "reflection"}), node["align_corners"].boolean()});
}

const bool kRegistered = [] {
  Define("Resize", Resize);
  DefineBefore(11, "Resize", Upsample);
  DefineMany("Upsample", Upsample);
  Define("GridSample", GridSample);
  return true;
}();

}  // namespace
}  // namespace frit::onnx_import
