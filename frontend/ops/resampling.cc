// Resizing, one spatial axis at a time. Where an axis has plain sizes, its sources and weights are
// tables. Otherwise ops work them out, with the same roundings.

#include <algorithm>
#include <bit>
#include <cmath>

#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

enum class Mode : uint8_t { kNearest, kNearestExact, kLinear, kCubic, kSmoothLinear, kSmoothCubic };

constexpr int64_t kMaxSize = 1 << 22;

// How one axis is resampled.
struct Resize {
  int64_t axis;
  Size from;
  Size to;
  // The distance in the input between neighbours of the output. It is for the hints.
  double step;
  // Whether other sizes have the same step.
  bool is_step_fixed;
  bool aligns_corners;
};

// Positions are rounded as PyTorch rounds them, because that decides which pixel is nearest.
double Rounded(double number, DType dtype) {
  return dtype == DType::kF64 ? number : static_cast<float>(number);
}

Value Rounded(Value number, DType dtype) { return Cast(Cast(number, dtype), DType::kF64); }

bool IsStatic(const Resize& resize) { return resize.from.is_static() && resize.to.is_static(); }

bool MayKeepItsSize(const Resize& resize) {
  return !KnownAtMost(resize.from + 1, resize.to) && !KnownAtMost(resize.to + 1, resize.from);
}

// In f64.
Value StepOf(Module& module, const Resize& resize, DType math) {
  const auto& [axis, from, to, step, is_step_fixed, aligns_corners] = resize;
  const auto real = [&](Size size) { return SizeValue(module, size, DType::kF64); };
  if (is_step_fixed) return Fill(module, {}, step, DType::kF64);
  if (!aligns_corners) return Rounded(real(from) / real(to), math);
  return Rounded(real((from - 1) * Min(to - 1, 1)) / real(Max(to - 1, 1)), math);
}

// Of the output's pixels, in f64.
Value PositionsFrom(Module& module, const Resize& resize, double offset) {
  return Cast(Arange(module, resize.to), DType::kF64) + offset;
}

Value Clamped(Value position, Size last) { return Min(Max(Cast(position, DType::kI64), 0), last); }

Value SymbolicNearest(Value x, const Resize& resize, double offset, DType math) {
  // Only a power of two has a step that no size makes inexact.
  const int64_t times = resize.to.hint() / resize.from.hint();
  if (std::has_single_bit(static_cast<uint64_t>(times)) && resize.is_step_fixed &&
      resize.step * static_cast<double>(times) == 1 && Same(resize.to, resize.from * times)) {
    return RepeatEach(x, resize.axis, times);
  }
  const Value positions =
      PositionsFrom(x.module(), resize, offset) * StepOf(x.module(), resize, math);
  return IndexSelect(x, resize.axis, Clamped(Cast(positions, DType::kF32), resize.from - 1));
}

Value Nearest(Value x, const Resize& resize, double offset, DType math) {
  if (!IsStatic(resize)) return SymbolicNearest(x, resize, offset, math);
  const int64_t from = resize.from.Pin();
  const int64_t to = resize.to.Pin();
  Ints sources(to);
  bool is_repetition = to % from == 0;
  for (int64_t i = 0; i < to; ++i) {
    const double position = Rounded((static_cast<double>(i) + offset) * resize.step, DType::kF32);
    sources[i] = std::min(Scalar(position).AsInt(), from - 1);
    is_repetition = is_repetition && sources[i] == i / (to / from);
  }
  if (is_repetition) return RepeatEach(x, resize.axis, to / from);
  return IndexSelect(x, resize.axis, IntsConstant(x.module(), {to}, sources));
}

// How far, in pixels, a filter reaches to either side.
int64_t ReachOf(Mode mode) { return mode == Mode::kLinear || mode == Mode::kSmoothLinear ? 1 : 2; }

// A filter's weight at a distance of up to 1, and from there to 2.
template <typename Real>
Real NearWeight(Mode mode, Real distance) {
  if (ReachOf(mode) == 1) return 1 - distance;
  const double a = mode == Mode::kCubic ? -0.75 : -0.5;
  return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
}

template <typename Real>
Real FarWeight(Mode mode, Real distance) {
  const double a = mode == Mode::kCubic ? -0.75 : -0.5;
  return a * (((distance - 5) * distance + 8) * distance - 4);
}

double TapWeight(Mode mode, double distance) {
  if (distance >= static_cast<double>(ReachOf(mode))) return 0;
  return distance <= 1 ? NearWeight(mode, distance) : FarWeight(mode, distance);
}

Value TapWeight(Mode mode, Value distance) {
  const Value near = NearWeight(mode, distance);
  if (ReachOf(mode) == 1) return Max(near, 0);
  return Select(LessEqual(distance, 1), near, FarWeight(mode, Min(distance, 2)));
}

// Both are [output pixels, taps].
Value SumOfTaps(Value x, int64_t axis, Value sources, Value weights) {
  const Sizes shape = Joined(sources.sizes(), Sizes(x.rank() - axis - 1, 1));
  return Sum(IndexSelect(x, axis, sources) * Reshape(Cast(weights, x.dtype()), shape), {axis + 1});
}

Value SymbolicSmoothInterpolation(Value x, const Resize& resize, Mode mode) {
  Module& module = x.module();
  const Value step = StepOf(module, resize, x.dtype());
  const Value width = Max(step, 1);
  const Value reach = width * ReachOf(mode);
  const Size widest =
      resize.is_step_fixed
          ? Size(Scalar(std::clamp(std::ceil(resize.step), 1.0, 0x1p40)).AsInt())
          : CeilDiv(resize.from, Max(resize.to - (resize.aligns_corners ? 1 : 0), 1));
  const Size taps = Min(resize.from, 2 * ReachOf(mode) * widest + 2);
  const auto pixel = [&](Value position) {
    return Clamped(Rounded(position, x.dtype()) + 0.5, resize.from);
  };
  const Value center = Unsqueeze(Rounded(PositionsFrom(module, resize, 0.5) * step, x.dtype()), 1);
  const Value end = pixel(center + reach);
  const Value sources = pixel(center - reach) + Arange(module, taps);
  const Value distance = Abs(Cast(sources, DType::kF64) + 0.5 - center) / width;
  const Value weights = Select(Less(sources, end), TapWeight(mode, distance), 0);
  const Value total = Sum(weights, {1}, kKeepDims);
  return SumOfTaps(x, resize.axis, Min(sources, end - 1),
                   weights / Select(Equal(total, 0), 1, total));
}

// Antialiasing widens the filter when it shrinks the axis, and ends it at the edges.
Value InterpolateSmoothly(Value x, const Resize& resize, Mode mode) {
  const int64_t from = resize.from.Pin();
  const int64_t to = resize.to.Pin();
  const double width = std::max(resize.step, 1.0);
  const double reach = width * static_cast<double>(ReachOf(mode));
  const int64_t taps = std::min(from, 2 * Scalar(std::min(reach, 0x1p48)).AsInt() + 2);
  Require(taps <= (1 << 23) / to, "the filter has more than 2^23 weights");
  const auto pixel = [&](double position) {
    return std::clamp<int64_t>(Scalar(Rounded(position, x.dtype()) + 0.5).AsInt(), 0, from);
  };
  Ints sources;
  Floats weights;
  for (int64_t i = 0; i < to; ++i) {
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
  return SumOfTaps(x, resize.axis, IntsConstant(x.module(), {to, taps}, sources),
                   Constant(x.module(), Tensor::FromDoubles({x.dtype(), {to, taps}}, weights)));
}

Value SymbolicInterpolation(Value x, const Resize& resize, Mode mode) {
  const double offset = resize.aligns_corners ? 0 : 0.5;
  const Value step = StepOf(x.module(), resize, x.dtype());
  Value position = Cast(PositionsFrom(x.module(), resize, offset) * step - offset, x.dtype());
  if (mode == Mode::kLinear) position = Max(position, 0);
  const Value low = Floor(position);
  const Value fraction = Cast(position, DType::kF64) - Cast(low, DType::kF64);
  Value sum;
  for (int64_t tap = 1 - ReachOf(mode); tap <= ReachOf(mode); ++tap) {
    const Value distance = tap > 0 ? tap - fraction : fraction - tap;
    const Value weight =
        tap == 0 || tap == 1 ? NearWeight(mode, distance) : FarWeight(mode, distance);
    const Value term = IndexSelect(x, resize.axis, Clamped(low + tap, resize.from - 1)) *
                       Along(Cast(weight, x.dtype()), resize.axis, x.rank());
    sum = sum ? sum + term : term;
  }
  return sum;
}

// A call that keeps the size copies the axis, since a weight of 0 would spread a NaN.
Value InterpolateAnySize(Value x, const Resize& resize, Mode mode) {
  const Value blended = mode >= Mode::kSmoothLinear ? SymbolicSmoothInterpolation(x, resize, mode)
                                                    : SymbolicInterpolation(x, resize, mode);
  if (mode == Mode::kCubic || !MayKeepItsSize(resize)) return blended;
  Module& module = x.module();
  const Value copy = IndexSelect(x, resize.axis, Min(Arange(module, resize.to), resize.from - 1));
  return Select(Equal(SizeValue(module, resize.from, DType::kI64), resize.to), copy, blended);
}

Value Interpolate(Value x, const Resize& resize, Mode mode) {
  if (mode != Mode::kCubic && Same(resize.from, resize.to)) return x;
  if (!IsStatic(resize)) return InterpolateAnySize(x, resize, mode);
  if (mode >= Mode::kSmoothLinear) return InterpolateSmoothly(x, resize, mode);
  const int64_t from = resize.from.Pin();
  const int64_t to = resize.to.Pin();
  const int64_t reach = ReachOf(mode);
  const double offset = resize.aligns_corners ? 0 : 0.5;
  Value sum;
  for (int64_t tap = 1 - reach; tap <= reach; ++tap) {
    Ints sources(to);
    Floats weights(to);
    for (int64_t i = 0; i < to; ++i) {
      double position =
          Rounded((static_cast<double>(i) + offset) * resize.step - offset, x.dtype());
      if (mode == Mode::kLinear) position = std::max(position, 0.0);
      const double source = std::floor(position) + static_cast<double>(tap);
      sources[i] = std::clamp<int64_t>(Scalar(source).AsInt(), 0, from - 1);
      weights[i] = TapWeight(mode, std::abs(position - source));
    }
    const Value weight = Constant(x.module(), Tensor::FromDoubles({x.dtype(), {to}}, weights));
    const Value term = IndexSelect(x, resize.axis, IntsConstant(x.module(), {to}, sources)) *
                       Along(weight, resize.axis, x.rank());
    sum = sum ? sum + term : term;
  }
  return sum;
}

// floor(length * factor) as PyTorch works it out, in f64. It pins, unless the factor is a simple
// fraction or lies just above one, so that no rounding can take the product below a whole number.
Size ScaledLength(Size length, double factor) {
  const double size = std::floor(static_cast<double>(length.hint()) * factor);
  Require(size >= 1 && size <= kMaxSize, "cannot resize an axis of ", length, " to ", size,
          "; sizes are from 1 to 2^22");
  constexpr int64_t kMaxDenominator = 256;
  for (int64_t denominator = 1; !length.is_static() && denominator <= kMaxDenominator;
       ++denominator) {
    const double numerator = std::round(factor * static_cast<double>(denominator));
    const double excess = std::fma(factor, static_cast<double>(denominator), -numerator);
    if (excess >= 0 && excess <= numerator * 0x1p-52)
      return length * Scalar(numerator).AsInt() / denominator;
  }
  length.Pin();
  return Scalar(size).AsInt();
}

// The `vec` overloads take either sizes or factors. The others take sizes, and end in factors.
Resize ResizeOf(const Op& op, int64_t index, int64_t count, DType math) {
  const Size from = op.operand(0).dim(2 + index);
  const Argument& factors = Optional(op, "scale_factors");
  Require(op["output_size"].is_none() != factors.is_none(), "needs either sizes or factors");
  double factor = 0;
  if (!factors.is_none()) {
    Require(std::ssize(factors.floats()) == count, "needs ", count, " factors");
    factor = factors.floats()[index];
  } else if (!op.name().ends_with(".vec") && !op.arguments().end()[index - count].is_none()) {
    factor = op.arguments().end()[index - count].real();
  }
  const Size to = factors.is_none() ? SizesPerAxis(op, "output_size", count, 1)[index]
                                    : ScaledLength(from, factor);
  Require(from >= 1 && to >= 1 && to.hint() <= kMaxSize, "cannot resize an axis of ", from, " to ",
          to, "; sizes are from 1 to 2^22");
  const bool aligns_corners = Flag(op, "align_corners");
  const auto length = static_cast<double>(from.hint());
  const auto size = static_cast<double>(to.hint());
  const double step = aligns_corners ? (size > 1 ? (length - 1) / (size - 1) : 0)
                      : factor > 0   ? 1 / factor
                                     : length / size;
  const bool is_step_fixed =
      !aligns_corners && (factor > 0 || Same(from * to.hint(), to * from.hint()));
  return {2 + index, from, to, Rounded(step, math), is_step_fixed, aligns_corners};
}

template <Mode kMode, int kCount>
Value Upsample(const Op& op) {
  const Value input = op.operand(0);
  Require(input.rank() == kCount + 2, "needs ", kCount + 2, " axes, not ", input);
  constexpr bool kBlends = kMode >= Mode::kLinear;
  Value x = kBlends ? Widen(RequireFloat(input)) : input;
  const DType math = OpMath(FloatType(x.dtype()));
  std::vector<Resize> resizes;
  for (int64_t index = kCount - 1; index >= 0; --index)
    resizes.push_back(ResizeOf(op, index, kCount, math));
  // The last axis costs most for each element, so it comes where there are fewest.
  std::ranges::stable_partition(resizes, [](const Resize& resize) {
    return resize.axis <= kCount && resize.to.estimate() < resize.from.estimate();
  });
  for (const Resize& resize : resizes) {
    x = kBlends ? Interpolate(x, resize, kMode)
                : Nearest(x, resize, kMode == Mode::kNearest ? 0 : 0.5, math);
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
  DefineUpsample<Mode::kNearestExact, 3>("_upsample_nearest_exact3d");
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
