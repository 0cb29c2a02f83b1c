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
  // `to` before it is rounded.
  double extent = static_cast<double>(from);
  double roi_start = 0;
  double roi_end = 1;
};

bool Crops(const Node& node) {
  return node["coordinate_transformation_mode"].string() == "tf_crop_and_resize";
}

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
  const bool has_sizes = node.optional(3) && node.in(3).num_elements() > 0;
  const Floats given = list(has_sizes ? 3 : 2, 1);
  Floats scales = given;
  for (size_t index = 0; has_sizes && index < axes.size(); ++index)
    scales[index] /= axes[index].from;
  const Argument& policy = node["keep_aspect_ratio_policy"];
  const bool keeps_ratio =
      has_sizes && !axes.empty() && !policy.is_none() && policy.string() != "stretch";
  if (keeps_ratio) {
    const auto [least, most] = std::ranges::minmax(scales);
    std::ranges::fill(scales, policy.string() == "not_larger" ? least : most);
  }
  const Floats roi = Crops(node) ? list(1, 2) : Floats();
  for (size_t index = 0; index < axes.size(); ++index) {
    ResizedAxis& axis = axes[index];
    if (axis.from == 0 && (!has_sizes || given[index] == 0)) continue;
    axis.scale = scales[index];
    axis.extent = has_sizes && !keeps_ratio ? given[index] : axis.scale * axis.from;
    Require(axis.from > 0 && axis.scale > 0 && axis.extent < kMaxTableEntries,
            "cannot resize an axis of ", axis.from, " by ", axis.scale);
    // In f32, as ONNX's shape inference does it.
    axis.to = static_cast<int64_t>(has_sizes ? axis.extent + 0.5 : static_cast<float>(axis.extent));
    if (Crops(node))
      std::tie(axis.roi_start, axis.roi_end) = std::pair(roi[index], roi[axes.size() + index]);
    Require(std::abs(axis.roi_start) < 1e6 && std::abs(axis.roi_end) < 1e6,
            "the region is out of range");
  }
  return axes;
}

// Where a position of the result lies in the input.
double SourceOf(const Node& node, const ResizedAxis& axis, double position) {
  const std::string& mode = node["coordinate_transformation_mode"].string();
  const auto last = static_cast<double>(axis.from - 1);
  const double centred = (position + 0.5) / axis.scale - 0.5;
  if (mode == "half_pixel") return centred;
  if (mode == "pytorch_half_pixel") return axis.to > 1 ? centred : 0;
  if (mode == "half_pixel_symmetric")
    return centred + axis.from / 2.0 * (1 - axis.to / axis.extent);
  if (mode == "asymmetric") return position / axis.scale;
  if (mode == "align_corners") return axis.extent == 1 ? 0 : position * last / (axis.extent - 1);
  Require(Crops(node), "unknown coordinate_transformation_mode '", mode, "'");
  const double length = (axis.roi_end - axis.roi_start) * last;
  return axis.roi_start * last +
         (axis.extent == 1 ? length / 2 : position * length / (axis.extent - 1));
}

double Nearest(const Node& node, double source) {
  const std::string& mode = node["nearest_mode"].string();
  // A quotient that should be whole may be a last bit off.
  source = std::round(source * 0x1p30) / 0x1p30;
  if (mode == "floor") return std::floor(source);
  if (mode == "ceil") return std::ceil(source);
  if (mode == "round_prefer_ceil") return std::floor(source + 0.5);
  Require(mode == "round_prefer_floor", "unknown nearest_mode '", mode, "'");
  return std::ceil(source - 0.5);
}

double Filter(const Node& node, double distance) {
  const double x = std::abs(distance);
  if (node["mode"].string() == "linear") return std::max(1 - x, 0.0);
  const double a = node["cubic_coeff_a"].real();
  return x <= 1  ? ((a + 2) * x - (a + 3)) * x * x + 1
         : x < 2 ? ((x - 5) * x + 8) * x * a - 4 * a
                 : 0;
}

Value Interpolated(const Node& node, Value x, const ResizedAxis& axis, const Floats& sources) {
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
    std::ranges::transform(sources, positions.begin(),
                           [&](double s) { return clamped(Nearest(node, s)); });
    return take(positions);
  }
  Require(mode == "linear" || mode == "cubic", "unknown mode '", mode, "'");
  const bool antialiases = !node["antialias"].is_none() && node["antialias"].boolean();
  const double shrink = antialiases ? std::min(axis.scale, 1.0) : 1;
  const double reach = std::ceil((mode == "linear" ? 1 : 2) / shrink);
  Require(2 * reach * std::max<int64_t>(axis.to, 1) < kMaxTableEntries, "its filter is too wide");
  const auto taps = static_cast<int64_t>(2 * reach);
  positions.resize(axis.to * taps);
  Floats weights(positions.size());
  for (int64_t index = 0; index < axis.to; ++index) {
    const auto row = weights.begin() + index * taps;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const double position = std::floor(sources[index]) - reach + 1 + tap;
      positions[index * taps + tap] = clamped(position);
      const bool is_left_out = node["exclude_outside"].boolean() && clamped(position) != position;
      row[tap] = is_left_out ? 0 : Filter(node, (position - sources[index]) * shrink);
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
  Value x = blends ? Cast(node.in(0), aten::OpMath(aten::FloatType(dtype))) : node.in(0);
  Value is_inside;
  for (const ResizedAxis& axis : AxesOf(node)) {
    if (axis.scale == 1 && axis.roi_start == 0 && axis.roi_end == 1) continue;
    Floats sources;
    Ints inside;
    for (int64_t position = 0; position < axis.to; ++position) {
      const double source = sources.emplace_back(SourceOf(node, axis, position));
      inside.push_back(source >= 0 && source <= axis.from - 1);
    }
    x = Interpolated(node, x, axis, sources);
    if (!Crops(node)) continue;
    const Value along =
        aten::Along(Constant(node.module, Tensor::FromInts({DType::kBool, {axis.to}}, inside)),
                    axis.axis, x.rank());
    is_inside = is_inside ? is_inside & along : along;
  }
  if (is_inside) x = Select(is_inside, x, node["extrapolation_value"].scalar());
  if (blends && !IsFloat(dtype)) {
    x = Min(Max(Unary(ScalarOp::kRound, x), Scalar::Lowest(dtype)), Scalar::Highest(dtype));
  }
  return Cast(x, dtype);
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

const bool kRegistered = (Define("Resize", Resize), Define("GridSample", GridSample), true);

}  // namespace
}  // namespace frit::onnx_import
