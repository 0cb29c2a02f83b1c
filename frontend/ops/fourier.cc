// Fourier transforms, and the ops on real numbers that go with them.

#include "frit/frontend/ops/fourier.h"

#include <numbers>

#include "frit/frontend/host_ops/host_ops.h"
#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

template <int kSign>
Value Shifted(const Op& op) {
  const Value x = op["self"].value();
  const Ints axes = ReducedAxes(x, op["dim"]);
  Sizes shifts;
  for (int64_t axis : axes) shifts.push_back(x.dim(axis) / 2 * kSign);
  return axes.empty() ? x : Aten("roll.default", {x, shifts, axes});
}

template <bool kIsReal>
Value Frequencies(const Op& op) {
  const Size n = op["n"].size();
  const Value k = Arange(op.module(), kIsReal ? n / 2 + 1 : n);
  const Value cycles = kIsReal ? k : Select(Less(k, (n + 1) / 2), k, k - n);
  return Cast(Cast(cycles, DType::kF64) / n / op["d"].real(), DTypeOr(op, DType::kF32));
}

// `shape` takes positions from 0 to 1.
template <typename Shape>
Value Window(const Op& op, Shape shape) {
  const Size length = op["window_length"].size();
  const bool is_periodic = Optional(op, "periodic").is_none() || Flag(op, "periodic");
  const Value positions = Cast(Arange(op.module(), length), DType::kF64);
  const Value window = shape(positions / Max(is_periodic ? length : length - 1, 1));
  return RequireFloat(
      Cast(Select(Equal(SizeValue(op.module(), length), 1), 1, window), DTypeOr(op, DType::kF32)));
}

Value CosineWindow(const Op& op, double mean, double first, double second = 0) {
  return Window(op, [&](Value t) {
    const auto wave = [&](int cycles) {
      return Unary(ScalarOp::kCos, t * (2 * cycles * std::numbers::pi));
    };
    return mean - first * wave(1) + second * wave(2);
  });
}

Value KaiserWindow(const Op& op) {
  return Window(op, [beta = RealOr(op, "beta", 12)](Value t) {
    return Special("bessel_i0", {2 * beta * Sqrt(t * (1 - t))}) /
           Special("bessel_i0", {ScalarLike(t, beta)});
  });
}

const bool kRegistered = [] {
  Define("fft_fftshift.default(Tensor self, int[]? dim=None)", Shifted<1>);
  Define("fft_ifftshift.default(Tensor self, int[]? dim=None)", Shifted<-1>);
  Define("fft_fftfreq.default(int n, float d=1.0, " FRIT_TENSOR_OPTIONS ")", Frequencies<false>);
  Define("fft_rfftfreq.default(int n, float d=1.0, " FRIT_TENSOR_OPTIONS ")", Frequencies<true>);
  const auto define_window = [](std::string_view name, const Decomposition& decomposition,
                                Strings overloads = {}) {
    overloads.insert(overloads.end(),
                     {"default(int window_length", "periodic(int window_length, bool periodic"});
    for (const std::string& overload : overloads)
      Define(absl::StrCat(name, "_window.", overload, ", " FRIT_TENSOR_OPTIONS ")"), decomposition);
  };
  define_window("hann", [](const Op& op) { return CosineWindow(op, 0.5, 0.5); });
  define_window("blackman", [](const Op& op) { return CosineWindow(op, 0.42, 0.5, 0.08); });
  define_window("bartlett", [](const Op& op) {
    return Window(op, [](Value t) { return 1 - Abs(2 * t - 1); });
  });
  define_window("hamming",
                [](const Op& op) {
                  return CosineWindow(op, RealOr(op, "alpha", 0.54), RealOr(op, "beta", 0.46));
                },
                {"periodic_alpha(int window_length, bool periodic, float alpha",
                 "periodic_alpha_beta(int window_length, bool periodic, float alpha, float beta"});
  define_window("kaiser", KaiserWindow, {"beta(int window_length, bool periodic, float beta"});
  return true;
}();

}  // namespace

Value Pairs(Value real, Value imaginary) {
  if (!imaginary) imaginary = ScalarLike(real, 0);
  const Sizes shape = BroadcastShapes(real.sizes(), imaginary.sizes());
  const auto column = [&](Value part) {
    return Unsqueeze(BroadcastTo(part, shape), std::ssize(shape));
  };
  return Concat({column(real), column(imaginary)}, -1);
}

Value Conjugate(Value pairs) {
  return pairs * Constant(pairs.module(), Tensor::FromDoubles({pairs.dtype(), {2}}, {1, -1}));
}

Value Resized(Value x, int64_t axis, Size length) {
  const Sizes none(x.rank(), 0);
  return PadOrCrop(x, none, Spliced(none, axis, axis + 1, {length - x.dim(axis)}));
}

Value Fourier(Value pairs, int64_t axis, bool inverse) {
  const int64_t last = pairs.rank() - 2;
  const Value spectrum =
      Call(pairs.module(), frontend::kFft, {MoveAxes(Widen(pairs), axis, last), inverse});
  return MoveAxes(spectrum, last, axis);
}

Value RealFourier(Value x, int64_t axis) {
  const int64_t last = x.rank() - 1;
  return MoveAxes(Call(x.module(), frontend::kRealFft, {MoveAxes(Widen(x), axis, last)}), last,
                  axis);
}

// Frequency k is the conjugate of frequency n - k.
Value InverseRealFourier(Value pairs, int64_t axis, Size length) {
  const Value k = Arange(pairs.module(), length);
  const Value mirrored =
      IndexSelect(Resized(pairs, axis, length / 2 + 1), axis, Min(k, length - k));
  const Value whole =
      Select(Along(LessEqual(k, length / 2), axis, pairs.rank()), mirrored, Conjugate(mirrored));
  return PartOf(Fourier(whole, axis, /*inverse=*/true), 0);
}

}  // namespace frit::aten
