// Resize, as a table of taps and weights for each axis, and GridSample.

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>

#include "frit/frontend/import/onnx/node.h"
#include "frit/ir/primitives/views.h"

namespace frit::onnx_import {
namespace {

// The tables of an axis with plain sizes are built on the host.
constexpr int64_t kMaxTableEntries = 1 << 22;

struct ResizedAxis {
  bool is_static() const { return from.is_static() && to.is_static(); }

  int64_t axis;
  Size from;
  Size to = from;
  // Nothing for to / from, where that is symbolic.
  std::optional<double> scale = 1;
  double roi_start = 0;
  double roi_end = 1;
};

const std::string& MappingOf(const Node& node) {
  return node["coordinate_transformation_mode"].string();
}

bool Crops(const Node& node) { return MappingOf(node) == "tf_crop_and_resize"; }

bool HasSizes(const Node& node) { return node.optional(3) && !node.in(3).is_empty(); }

template <typename List>
List WithLength(List list, size_t input, size_t length) {
  Require(list.size() == length, "input ", input, " needs ", length, " entries, not ", list.size());
  return list;
}

// In f32, as ONNX's shape inference does it.
Size ScaledLength(Size length, double scale) {
  const auto apply = [](ScalarOp op, DType from, DType to, const MaybeNumber& a,
                        const MaybeNumber& b) { return Apply(op, from, to, a, b, kPins); };
  const SizeNumber whole = SizeNumber::Of(length);
  const MaybeNumber extent = apply(ScalarOp::kMultiply, DType::kF32, DType::kF32,
                                   apply(ScalarOp::kCast, DType::kI64, DType::kF32, whole, whole),
                                   SizeNumber{Scalar(scale).CastTo(DType::kF32)});
  return apply(ScalarOp::kCast, DType::kF32, DType::kI64, extent, extent).value_or(whole).AsSize();
}

void CheckScale(const ResizedAxis& axis, double scale) {
  Require(axis.from > 0 && scale > 0 && scale * axis.from.hint() < kMaxTableEntries,
          "cannot resize an axis of ", axis.from, " by ", scale);
}

void ResizeByScales(const Node& node, std::vector<ResizedAxis>& axes) {
  const Floats scales = WithLength(node.StaticFloats(2), 2, axes.size());
  for (size_t index = 0; index < axes.size(); ++index) {
    ResizedAxis& axis = axes[index];
    if (axis.from == 0) continue;
    CheckScale(axis, scales[index]);
    axis.scale = scales[index];
    if (scales[index] != 1) axis.to = ScaledLength(axis.from, scales[index]);
  }
}

void ResizeToSizes(const Node& node, std::vector<ResizedAxis>& axes) {
  const Sizes sizes = WithLength(node.SizesIn(3).value_or(Sizes()), 3, axes.size());
  const std::string& policy = node["keep_aspect_ratio_policy"].string();
  const bool keeps_ratio = !axes.empty() && policy != "stretch";
  Floats scales;
  for (size_t index = 0; index < axes.size(); ++index) {
    if (keeps_ratio) Sizes{sizes[index], axes[index].from}.Pin();
    scales.push_back(static_cast<double>(sizes[index].hint()) / axes[index].from.hint());
  }
  if (keeps_ratio) {
    const auto [least, most] = std::ranges::minmax(scales);
    std::ranges::fill(scales, policy == "not_larger" ? least : most);
  }
  for (size_t index = 0; index < axes.size(); ++index) {
    ResizedAxis& axis = axes[index];
    if (axis.from == 0 && sizes[index] == 0) continue;
    CheckScale(axis, scales[index]);
    const float extent = static_cast<float>(scales[index]) * static_cast<float>(axis.from.hint());
    axis.to = keeps_ratio ? static_cast<int64_t>(std::round(extent)) : sizes[index];
    const std::optional<Size> times = ExactQuotient(axis.to, axis.from);
    const bool is_plain = axis.is_static() || (times && times->is_static());
    axis.scale = is_plain ? std::optional(scales[index]) : std::nullopt;
  }
}

std::vector<ResizedAxis> AxesOf(const Node& node) {
  const Value x = node.in(0);
  std::vector<ResizedAxis> axes;
  for (int64_t axis :
       node["axes"].is_none() ? Iota(x.rank()) : aten::AxesOf(x, node["axes"].ints())) {
    axes.push_back({axis, x.dim(axis)});
  }
  (HasSizes(node) ? ResizeToSizes : ResizeByScales)(node, axes);
  if (!Crops(node)) return axes;
  const Floats roi = WithLength(node.StaticFloats(1), 1, 2 * axes.size());
  for (size_t index = 0; index < axes.size(); ++index) {
    ResizedAxis& axis = axes[index];
    if (axis.from == 0) continue;
    axis.roi_start = roi[index];
    axis.roi_end = roi[axes.size() + index];
    Require(std::abs(axis.roi_start) < 1e6 && std::abs(axis.roi_end) < 1e6,
            "the region is out of range");
  }
  return axes;
}

// Makes an axis's tables, with a row for each position of the result, as ops of a module.
class Tables {
 public:
  using Maker = std::function<Values(const Tables&)>;

  // They are constants if the axis's sizes are plain.
  static Values Make(const Node& node, const ResizedAxis& axis, const Maker& make) {
    if (!axis.is_static()) return make(Tables(node, axis, node.module));
    ResizedAxis plain = axis;
    plain.from = axis.from.hint();
    plain.to = axis.to.hint();
    Module scratch;
    scratch.body().SetResults(make(Tables(node, plain, scratch)));
    Values tables;
    for (const Tensor& table : Evaluate(scratch, {}))
      tables.push_back(Constant(node.module, table));
    return tables;
  }

  Value Nearest() const { return Clamped(Rounded(SharpSources())); }

  Value IsInside() const {
    const Value sources = SharpSources();
    return GreaterEqual(sources, 0) & LessEqual(sources, axis_.from - 1);
  }

  // The positions and the weights, each with a column for each tap.
  Values Taps(DType dtype) const {
    const Size reach = Reach();
    Require(2 * reach.hint() * std::max<int64_t>(axis_.to.hint(), 1) < kMaxTableEntries,
            "its filter is too wide");
    const Value sources = aten::Unsqueeze(Sources(DType::kF64), 1);
    const Value positions =
        Floor(sources) + Cast(aten::Steps(module_, 2 * reach, 1 - reach), DType::kF64);
    const Value distances = Abs(positions - sources);
    Value weights =
        Filter(node_["antialias"].boolean() ? distances * Min(Scale(DType::kF64), 1) : distances);
    if (node_["exclude_outside"].boolean()) {
      weights = Select(GreaterEqual(positions, 0) & Less(positions, axis_.from), weights, 0);
    }
    const Value totals = ReduceSum(weights, {1}, kKeepDims);
    return {Clamped(positions), Cast(weights / Select(Equal(totals, 0), 1, totals), dtype)};
  }

 private:
  Tables(const Node& node, const ResizedAxis& axis, Module& module)
      : node_(node), axis_(axis), module_(module) {}

  Value Scale(DType dtype) const {
    if (axis_.scale) return Fill(module_, {}, *axis_.scale, dtype);
    return Cast(SizeValue(module_, axis_.to, DType::kF64) / axis_.from, dtype);
  }

  // Where the positions of the result lie in the input.
  Value Sources(DType dtype) const {
    const std::string& mode = MappingOf(node_);
    const Value positions = Cast(Arange(module_, axis_.to), dtype);
    if (mode == "asymmetric") return positions / Scale(dtype);
    const Value from = SizeValue(module_, axis_.from, dtype);
    const Value to = SizeValue(module_, axis_.to, dtype);
    if (mode == "align_corners") return positions * (from - 1) / Max(to - 1, 1);
    if (Crops(node_)) {
      const Value start = ScalarLike(to, axis_.roi_start);
      const Value end = ScalarLike(to, axis_.roi_end);
      return Select(Equal(to, 1), (start + end) / 2 * (from - 1),
                    start * (from - 1) + positions * (end - start) * (from - 1) / Max(to - 1, 1));
    }
    const Value middles = (positions + 0.5) / Scale(dtype);
    if (mode == "half_pixel") return middles - 0.5;
    if (mode == "pytorch_half_pixel") return Select(Greater(to, 1), middles - 0.5, 0);
    if (mode == "tf_half_pixel_for_nn") return middles;
    Require(mode == "half_pixel_symmetric", "unknown coordinate_transformation_mode '", mode, "'");
    return from / 2 * (1 - to / (Scale(dtype) * from)) + middles - 0.5;
  }

  // The sources, for choices that their last bit can change. Sizes give an exact ratio. A scale or
  // a region was rounded to f32, which only f32 arithmetic undoes: 1 / f32(1/3) is just under 3 in
  // f64.
  Value SharpSources() const {
    if (!HasSizes(node_) || Crops(node_)) return Cast(Sources(DType::kF32), DType::kF64);
    return Unary(ScalarOp::kRound, Sources(DType::kF64) * 0x1p30) / 0x1p30;
  }

  Value Rounded(Value sources) const {
    const auto ceil = [](Value x) { return Unary(ScalarOp::kCeil, x); };
    // As before opset 11, which has only scales.
    if (node_["nearest_mode"].is_none()) return axis_.scale < 1 ? ceil(sources) : Floor(sources);
    const std::string& mode = node_["nearest_mode"].string();
    if (mode == "floor") return Floor(sources);
    if (mode == "ceil") return ceil(sources);
    // ONNX Runtime treats a position this close to a half as a tie too.
    const double slack = HasSizes(node_) && !Crops(node_) ? 0 : 1e-6;
    if (mode == "round_prefer_ceil") return Floor(sources + (0.5 + slack));
    Require(mode == "round_prefer_floor", "unknown nearest_mode '", mode, "'");
    return ceil(sources - (0.5 + slack));
  }

  Value Clamped(Value positions) const {
    return Cast(Min(Max(positions, 0), axis_.from - 1), DType::kI64);
  }

  // How many taps lie on each side of a source.
  Size Reach() const {
    const int64_t plain = node_["mode"].string() == "linear" ? 1 : 2;
    if (!node_["antialias"].boolean()) return plain;
    if (!axis_.scale) return Max(CeilDiv(plain * axis_.from, axis_.to), plain);
    const double reach = std::ceil(static_cast<double>(plain) / std::min(*axis_.scale, 1.0));
    return static_cast<int64_t>(std::min<double>(reach, kMaxTableEntries));
  }

  Value Filter(Value x) const {
    if (node_["mode"].string() == "linear") return Max(1 - x, 0);
    const double a = node_["cubic_coeff_a"].real();
    return Select(LessEqual(x, 1), ((a + 2) * x - (a + 3)) * x * x + 1,
                  Select(Less(x, 2), ((x - 5) * x + 8) * x * a - 4 * a, 0));
  }

  const Node& node_;
  const ResizedAxis& axis_;
  Module& module_;
};

// Whether the nearest pixels are each of the input's a whole number of times.
bool Repeats(const Node& node, const ResizedAxis& axis) {
  if (!axis.scale || *axis.scale != std::floor(*axis.scale)) return false;
  const std::string rounding =
      node["nearest_mode"].is_none() ? "floor" : node["nearest_mode"].string();
  if (MappingOf(node) == "asymmetric") return rounding == "floor";
  return (MappingOf(node) == "half_pixel" || MappingOf(node) == "pytorch_half_pixel") &&
         (rounding == "round_prefer_floor" || rounding == "round_prefer_ceil");
}

Value Interpolated(const Node& node, Value x, const ResizedAxis& axis) {
  const std::string& mode = node["mode"].string();
  if (mode == "nearest") {
    if (!axis.is_static() && Repeats(node, axis)) {
      return aten::RepeatEach(x, axis.axis, axis.to.hint() / axis.from.hint());
    }
    const Value positions =
        Tables::Make(node, axis, [](const Tables& tables) { return Values{tables.Nearest()}; })[0];
    const Op* table = positions.ProducerIf(kConstant);
    const bool takes_all =
        table != nullptr && axis.is_static() && DataOf(*table).ToInts() == Iota(axis.from.hint());
    return takes_all ? x : aten::IndexSelect(x, axis.axis, positions);
  }
  Require(mode == "linear" || mode == "cubic", "unknown mode '", mode, "'");
  const Values taps = Tables::Make(node, axis, [&](const Tables& tables) {
    Values made = tables.Taps(x.dtype());
    made[1] = Reshape(made[1], aten::Joined(made[1].sizes(), Sizes(x.rank() - axis.axis - 1, 1)));
    return made;
  });
  return ReduceSum(aten::IndexSelect(x, axis.axis, taps[0]) * taps[1], {axis.axis + 1});
}

// As in PyTorch and ONNX Runtime, a scale that is too near 1 to change a size does nothing.
bool DoesNothing(const Node& node, const std::vector<ResizedAxis>& axes) {
  Sizes from;
  Sizes to;
  for (const ResizedAxis& axis : axes) {
    from.push_back(axis.from);
    to.push_back(axis.to);
  }
  // Equal sizes put each source on its own pixel, so they need no guard.
  return !Crops(node) && (HasSizes(node) ? Same(from, to) : from == to);
}

Value Resize(const Node& node) {
  const DType dtype = node.in(0).dtype();
  const bool blends = node["mode"].string() != "nearest";
  const std::vector<ResizedAxis> axes = AxesOf(node);
  if (DoesNothing(node, axes)) return node.in(0);
  Value x = blends ? Cast(node.in(0), aten::OpMath(aten::FloatType(dtype))) : node.in(0);
  Value is_inside;
  for (const ResizedAxis& axis : axes) {
    // This mapping alone shifts an axis that keeps its size.
    const bool may_shift = !axis.scale && MappingOf(node) == "tf_half_pixel_for_nn";
    const bool keeps_scale = may_shift ? axis.to == axis.from : axis.scale == 1;
    if (keeps_scale && axis.roi_start == 0 && axis.roi_end == 1) continue;
    x = Interpolated(node, x, axis);
    if (!Crops(node)) continue;
    const Value along = aten::Along(
        Tables::Make(node, axis, [](const Tables& tables) { return Values{tables.IsInside()}; })[0],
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
