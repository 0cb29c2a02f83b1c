// Resizing, one spatial axis at a time, and sampling at a grid of points.

#include <algorithm>
#include <cmath>

#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

enum class Mode : uint8_t { kNearest, kNearestExact, kLinear, kCubic, kSmoothLinear, kSmoothCubic };

// How one axis is resampled.
struct Resize {
  int64_t axis;
  int64_t from;
  int64_t to;
  // The distance in the input between neighbours of the output.
  double step;
  bool aligns_corners;
};

// Positions are rounded as PyTorch rounds them, because that decides which pixel is nearest.
double Rounded(double number, DType dtype) {
  return dtype == DType::kF64 ? number : static_cast<float>(number);
}

Value Nearest(Value x, const Resize& resize, double offset) {
  Ints sources(resize.to);
  bool is_repetition = resize.to % resize.from == 0;
  for (int64_t i = 0; i < resize.to; ++i) {
    const double position = Rounded((static_cast<double>(i) + offset) * resize.step, DType::kF32);
    sources[i] = std::min(Scalar(position).AsInt(), resize.from - 1);
    is_repetition = is_repetition && sources[i] == i / (resize.to / resize.from);
  }
  if (is_repetition) return RepeatEach(x, resize.axis, resize.to / resize.from);
  return IndexSelect(x, resize.axis, IntsConstant(x.module(), {resize.to}, sources));
}

// How far, in pixels, a filter reaches to either side.
int64_t ReachOf(Mode mode) { return mode == Mode::kLinear || mode == Mode::kSmoothLinear ? 1 : 2; }

double TapWeight(Mode mode, double distance) {
  if (distance >= static_cast<double>(ReachOf(mode))) return 0;
  if (ReachOf(mode) == 1) return 1 - distance;
  const double a = mode == Mode::kCubic ? -0.75 : -0.5;
  return distance <= 1 ? ((a + 2) * distance - (a + 3)) * distance * distance + 1
                       : a * (((distance - 5) * distance + 8) * distance - 4);
}

// Antialiasing widens the filter when it shrinks the axis, and ends it at the edges.
Value InterpolateSmoothly(Value x, const Resize& resize, Mode mode) {
  if (resize.from == resize.to) return x;
  const double width = std::max(resize.step, 1.0);
  const double reach = width * static_cast<double>(ReachOf(mode));
  const int64_t taps = std::min(resize.from, 2 * Scalar(std::min(reach, 0x1p48)).AsInt() + 2);
  Require(taps <= (1 << 23) / resize.to, "the filter has more than 2^23 weights");
  const auto pixel = [&](double position) {
    return std::clamp<int64_t>(Scalar(Rounded(position, x.dtype()) + 0.5).AsInt(), 0, resize.from);
  };
  Ints sources;
  Floats weights;
  for (int64_t i = 0; i < resize.to; ++i) {
    const double center = Rounded((static_cast<double>(i) + 0.5) * resize.step, x.dtype());
    const int64_t end = pixel(center + reach);
    double total = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t source = pixel(center - reach) + tap;
      const double distance = std::abs(static_cast<double>(source) + 0.5 - center) / width;
      sources.push_back(std::min(source, end - 1));
      total += weights.emplace_back(source < end ? TapWeight(mode, distance) : 0);
    }
    for (int64_t back = 1; back <= taps && total != 0; ++back) weights.end()[-back] /= total;
  }
  const Shape shape = Joined({resize.to, taps}, Shape(x.rank() - resize.axis - 1, 1));
  return Sum(IndexSelect(x, resize.axis, IntsConstant(x.module(), {resize.to, taps}, sources)) *
                 Constant(x.module(), Tensor::FromDoubles({x.dtype(), shape}, weights)),
             {resize.axis + 1});
}

Value Interpolate(Value x, const Resize& resize, Mode mode) {
  if (mode == Mode::kLinear && resize.from == resize.to) return x;
  if (mode >= Mode::kSmoothLinear) return InterpolateSmoothly(x, resize, mode);
  const int64_t reach = ReachOf(mode);
  const double offset = resize.aligns_corners ? 0 : 0.5;
  Value sum;
  for (int64_t tap = 1 - reach; tap <= reach; ++tap) {
    Ints sources(resize.to);
    Floats weights(resize.to);
    for (int64_t i = 0; i < resize.to; ++i) {
      double position =
          Rounded((static_cast<double>(i) + offset) * resize.step - offset, x.dtype());
      if (mode == Mode::kLinear) position = std::max(position, 0.0);
      const double source = std::floor(position) + static_cast<double>(tap);
      sources[i] = std::clamp<int64_t>(Scalar(source).AsInt(), 0, resize.from - 1);
      weights[i] = TapWeight(mode, std::abs(position - source));
    }
    const Value weight =
        Constant(x.module(), Tensor::FromDoubles({x.dtype(), {resize.to}}, weights));
    const Value term = IndexSelect(x, resize.axis, IntsConstant(x.module(), {resize.to}, sources)) *
                       Along(weight, resize.axis, x.rank());
    sum = sum ? sum + term : term;
  }
  return sum;
}

// The `vec` overloads take either sizes or factors. The others take sizes, and end in factors.
Resize ResizeOf(const Op& op, int64_t index, int64_t count, DType math) {
  const int64_t from = op.operand(0).size(2 + index);
  const Argument& factors = Optional(op, "scale_factors");
  Require(op["output_size"].is_none() != factors.is_none(), "needs either sizes or factors");
  double factor = 0;
  if (!factors.is_none()) {
    Require(std::ssize(factors.floats()) == count, "needs ", count, " factors");
    factor = factors.floats()[index];
  } else if (!op.name().ends_with(".vec") && !op.arguments().end()[index - count].is_none()) {
    factor = op.arguments().end()[index - count].real();
  }
  const double size = factors.is_none()
                          ? static_cast<double>(PerAxis(op, "output_size", count, 1)[index])
                          : std::floor(static_cast<double>(from) * factor);
  Require(from >= 1 && size >= 1 && size <= 0x1p22, "cannot resize an axis of ", from, " to ", size,
          "; sizes are from 1 to 2^22");
  const bool aligns_corners = Flag(op, "align_corners");
  const auto length = static_cast<double>(from);
  const double step = aligns_corners ? (size > 1 ? (length - 1) / (size - 1) : 0)
                      : factor > 0   ? 1 / factor
                                     : length / size;
  return {2 + index, from, static_cast<int64_t>(size), Rounded(step, math), aligns_corners};
}

template <Mode kMode, int kCount>
Value Upsample(const Op& op) {
  const Value input = op.operand(0);
  Require(input.rank() == kCount + 2, "needs ", kCount + 2, " axes, not ", input.type());
  constexpr bool kBlends = kMode >= Mode::kLinear;
  Value x = kBlends ? Widen(RequireFloat(input)) : input;
  for (int64_t index = kCount - 1; index >= 0; --index) {
    const Resize resize = ResizeOf(op, index, kCount, OpMath(FloatType(x.dtype())));
    x = kBlends ? Interpolate(x, resize, kMode)
                : Nearest(x, resize, kMode == Mode::kNearest ? 0 : 0.5);
  }
  return Cast(x, input.dtype());
}

template <Mode kMode, int kCount>
void DefineUpsample(std::string_view symbol) {
  constexpr std::string_view kScales[] = {
      "float? scales=None", "float? scales_h=None, float? scales_w=None",
      "float? scales_d=None, float? scales_h=None, float? scales_w=None"};
  const std::string_view corners = kMode >= Mode::kLinear ? "bool align_corners, " : "";
  Define(absl::StrCat(symbol, ".default(Tensor self, int[] output_size, ", corners,
                      kScales[kCount - 1], ")"),
         Upsample<kMode, kCount>);
  Define(absl::StrCat(symbol, ".vec(Tensor input, int[]? output_size, ", corners,
                      "float[]? scale_factors)"),
         Upsample<kMode, kCount>);
}

const bool kRegistered = [] {
  DefineUpsample<Mode::kNearest, 1>("upsample_nearest1d");
  DefineUpsample<Mode::kNearest, 2>("upsample_nearest2d");
  DefineUpsample<Mode::kNearest, 3>("upsample_nearest3d");
  DefineUpsample<Mode::kNearestExact, 1>("_upsample_nearest_exact1d");
  DefineUpsample<Mode::kNearestExact, 2>("_upsample_nearest_exact2d");
  DefineUpsample<Mode::kLinear, 1>("upsample_linear1d");
  DefineUpsample<Mode::kLinear, 2>("upsample_bilinear2d");
  DefineUpsample<Mode::kLinear, 3>("upsample_trilinear3d");
  DefineUpsample<Mode::kCubic, 2>("upsample_bicubic2d");
  DefineUpsample<Mode::kSmoothLinear, 2>("_upsample_bilinear2d_aa");
  DefineUpsample<Mode::kSmoothCubic, 2>("_upsample_bicubic2d_aa");
  return true;
}();

}  // namespace
}  // namespace frit::aten
