// torch.fft, and the short-time transform with its inverse.

#include <algorithm>
#include <cmath>

#include "absl/strings/strip.h"
#include "frit/frontend/import/complex/rules.h"

namespace frit::complex_ops {
namespace {

using aten::Aten;

bool IsSet(const Argument& flag, bool otherwise = false) {
  return flag.is_none() ? otherwise : flag.boolean();
}

// What a result is divided by, in ATen's numbering.
enum Scaling : uint8_t { kByOne, kByRoot, kByCount };

struct Transform {
  // Whether it is between real numbers and the first half of the frequencies of the last axis.
  bool is_real = false;
  bool is_inverse = false;
  Ints axes;
  // Of the signal along each.
  Sizes lengths;
  Scaling scaling = kByOne;

  Value Apply(Value x, bool is_complex) const {
    if (axes.empty()) return is_complex ? x : aten::Pairs(x, {});
    const bool takes_reals = is_real && !is_inverse;
    Require(!takes_reals || !is_complex, "it needs real numbers");
    for (const Size& length : lengths) Require(length > 0, "cannot transform ", length, " points");
    const DType dtype = x.dtype();
    if (!takes_reals && !is_complex) x = aten::Pairs(x, {});
    const size_t num_whole = axes.size() - (is_real ? 1 : 0);
    if (takes_reals)
      x = aten::RealFourier(aten::Resized(x, axes.back(), lengths.back()), axes.back());
    for (size_t index = 0; index < num_whole; ++index)
      x = aten::Fourier(aten::Resized(x, axes[index], lengths[index]), axes[index], is_inverse);
    if (is_real && is_inverse) x = aten::InverseRealFourier(x, axes.back(), lengths.back());
    const auto factor = [&](auto count) { return 1 / (scaling == kByRoot ? Root(count) : count); };
    return Cast(scaling == kByOne ? x : x * aten::ScalarFromSize(x, NumElements(lengths), factor),
                dtype);
  }

 private:
  static double Root(double x) { return std::sqrt(x); }
  static Value Root(Value x) { return Sqrt(x); }
};

struct Signal {
  explicit Signal(const Call& call)
      : values(call["self"].value()), is_complex(call.Find("self").IsComplex()) {
    Require(static_cast<bool>(values), "'self' is missing");
    if (!IsFloat(values.dtype())) values = Cast(values, call.default_dtype);
    rank = values.rank() - (is_complex ? 1 : 0);
  }

  Ints Axes(const Ints& dims) const {
    const Ints axes = primitives::Normalized(dims, rank);
    primitives::CheckAxes(axes, rank);
    return axes;
  }

  Value values;
  bool is_complex;
  int64_t rank;
};

Scaling ScalingOf(const Argument& norm, bool is_inverse) {
  const std::string name = norm.is_none() ? "backward" : norm.string();
  Require(name == "backward" || name == "forward" || name == "ortho",
          "'norm' must be backward, forward or ortho");
  return name == "ortho" ? kByRoot : (name == "backward") == is_inverse ? kByCount : kByOne;
}

// An hfft is the irfft of the conjugate, and an ihfft the conjugate of the rfft.
Results OfTorchFft(const Call& call) {
  const Signal signal(call);
  std::string_view kind = absl::StripPrefix(call.symbol(), "fft_");
  const bool is_named_inverse = absl::ConsumePrefix(&kind, "i");
  const bool is_hermitian = kind.starts_with('h');
  Transform transform{.is_real = !kind.starts_with('f'),
                      .is_inverse = is_named_inverse != is_hermitian,
                      .scaling = ScalingOf(call["norm"], is_named_inverse)};
  const bool has_one_axis = kind.ends_with('t');
  const Argument& given = call[has_one_axis ? "n" : "s"];
  const Sizes lengths = given.is_none() ? Sizes()
                        : has_one_axis  ? Sizes{given.size()}
                                        : given.sizes();
  const int64_t usual_count = has_one_axis          ? 1
                              : kind.ends_with('2') ? 2
                              : given.is_none()     ? signal.rank
                                                    : std::ssize(lengths);
  const Argument& dim = call["dim"];
  Require(!dim.is_none() || usual_count <= signal.rank, "needs ", usual_count, " axes");
  transform.axes = signal.Axes(dim.is_none() ? aten::Range(signal.rank - usual_count, signal.rank)
                               : dim.Is<Ints>() ? dim.ints()
                                                : Ints{dim.integer()});
  Require(given.is_none() || lengths.size() == transform.axes.size(),
          "needs one length for each axis");
  Require(!transform.is_real || !transform.axes.empty(), "needs an axis");
  const bool gives_reals = transform.is_real && transform.is_inverse;
  for (int64_t axis : transform.axes) {
    const size_t index = transform.lengths.size();
    const Size own = signal.values.dim(axis);
    const bool is_given = !given.is_none() && (has_one_axis || !Same(lengths[index], -1));
    transform.lengths.push_back(is_given                                       ? lengths[index]
                                : gives_reals && axis == transform.axes.back() ? 2 * (own - 1)
                                                                               : own);
  }
  const auto conjugated = [&](Value x, bool is_complex) {
    return is_hermitian && is_complex ? aten::Conjugate(x) : x;
  };
  const Value result =
      transform.Apply(conjugated(signal.values, signal.is_complex), signal.is_complex);
  return {{conjugated(result, !gives_reals), !gives_reals}};
}

// What PyTorch traces those as.
Results OfKernel(const Call& call) {
  const Signal signal(call);
  const bool gives_reals = call.symbol() == "_fft_c2r";
  const Ints axes = signal.Axes(call["dim"].ints());
  Transform transform{
      gives_reals || IsSet(call["onesided"]), gives_reals || !IsSet(call["forward"], true), axes,
      Permute(signal.values.sizes(), axes),
      static_cast<Scaling>(std::clamp<int64_t>(call["normalization"].integer(), kByOne, kByCount))};
  if (gives_reals && !axes.empty()) transform.lengths.back() = call["last_dim_size"].size();
  return {{transform.Apply(signal.values, signal.is_complex), !gives_reals}};
}

struct Framing {
  Framing(const Call& call, DType dtype) : length(call["n_fft"].integer()) {
    hop = call["hop_length"].is_none() ? length / 4 : call["hop_length"].integer();
    const int64_t width = call["win_length"].is_none() ? length : call["win_length"].integer();
    Require(hop > 0 && width > 0 && width <= length,
            "'hop_length' must be positive, and 'win_length' from 1 to 'n_fft'");
    if (call.Find("window").IsComplex()) Unsupported("its window is complex");
    window = call["window"].is_none() ? Fill(call.module, {width}, 1, dtype)
                                      : Cast(call["window"].value(), dtype);
    Require(window.sizes() == Sizes{width}, "the window must have ", width, " elements, not ",
            window);
    window = aten::PadOrCrop(window, {(length - width) / 2}, {CeilDiv(length - width, 2)});
  }

  // For frames in the last axis, or in the one before that of the pairs.
  Value Windowed(Value frames, bool is_complex) const {
    return frames * (is_complex ? aten::Unsqueeze(window, 1) : window);
  }

  int64_t length;
  int64_t hop;
  Value window;
};

Results ShortTime(const Call& call) {
  Signal signal(call);
  Require(signal.rank == 1 || signal.rank == 2, "needs a signal or a batch of them");
  if (IsSet(call["align_to_window"])) Unsupported("it has 'align_to_window'");
  const Framing framing(call, signal.values.dtype());
  if (call.name.ends_with(".center") && IsSet(call["center"], true)) {
    if (signal.is_complex) Refuse();
    const Argument mode = call["pad_mode"].is_none() ? "reflect" : call["pad_mode"];
    signal.values = aten::Squeezed(
        Aten("pad.default", {aten::Unsqueeze(signal.values, 0), Ints(2, framing.length / 2), mode}),
        0);
  }
  const int64_t axis = signal.rank - 1;
  Value frames = Aten("unfold.default", {signal.values, axis, framing.length, framing.hop});
  if (signal.is_complex) frames = SwapAxes(frames, -1, -2);
  const Transform transform{IsSet(call["onesided"], !signal.is_complex),
                            false,
                            {axis + 1},
                            {framing.length},
                            IsSet(call["normalized"]) ? kByRoot : kByOne};
  const Value spectra =
      transform.Apply(framing.Windowed(frames, signal.is_complex), signal.is_complex);
  return {{SwapAxes(spectra, axis, axis + 1), IsSet(call["return_complex"], signal.is_complex)}};
}

// Adds up the windowed frames, and divides by the same sum of the squared window.
Results InverseShortTime(const Call& call) {
  const Signal signal(call);
  Require(signal.is_complex && (signal.rank == 2 || signal.rank == 3),
          "needs complex spectra or a batch of them");
  const Framing framing(call, signal.values.dtype());
  const int64_t axis = signal.rank - 2;
  const Size num_bins = signal.values.dim(axis);
  const bool is_one_sided = IsSet(call["onesided"], num_bins != framing.length);
  const bool gives_complex = IsSet(call["return_complex"]);
  Require(num_bins == (is_one_sided ? framing.length / 2 + 1 : framing.length) &&
              !(is_one_sided && gives_complex),
          "its ", num_bins, " frequencies do not fit 'n_fft'");
  const Transform transform{!gives_complex,
                            true,
                            {axis + 1},
                            {framing.length},
                            IsSet(call["normalized"]) ? kByRoot : kByCount};
  const Value frames = framing.Windowed(
      transform.Apply(SwapAxes(signal.values, axis, axis + 1), true), gives_complex);

  const Size total = framing.length + framing.hop * (frames.dim(axis) - 1);
  const Size start = IsSet(call["center"], true) ? framing.length / 2 : 0;
  const Size length = call["length"].is_none() ? total - 2 * start : call["length"].size();
  const Value positions = aten::WindowPositions(call.module, total, framing.length, framing.hop);
  const auto overlapped = [&](Value x, int64_t first) {
    const Value zeros =
        Fill(call.module, aten::Spliced(x.sizes(), first, first + 2, {total}), 0, x.dtype());
    const Value sums = Scatter(zeros, {positions}, {first}, aten::MoveAxes(x, first, 0, 2), "add");
    return aten::Narrow(sums, first, start, Min(length, total - start));
  };
  const Value envelope =
      overlapped(BroadcastTo(framing.window * framing.window, positions.sizes()), 0);
  Assert(GreaterEqual(envelope, 1e-11), "istft: the windows leave a sample uncovered");
  const Value samples =
      overlapped(frames, axis) / (gives_complex ? aten::Unsqueeze(envelope, 1) : envelope);
  return {{aten::Resized(samples, axis, length), gives_complex}};
}

}  // namespace

Rules TransformRules() {
  return {{"fft_fft fft_fft2 fft_fftn fft_ifft fft_ifft2 fft_ifftn fft_rfft fft_rfft2 fft_rfftn "
           "fft_irfft fft_irfft2 fft_irfftn fft_hfft fft_hfft2 fft_hfftn fft_ihfft fft_ihfft2 "
           "fft_ihfftn",
           OfTorchFft},
          {"_fft_c2c _fft_c2r _fft_r2c", OfKernel},
          {"stft", ShortTime},
          {"istft", InverseShortTime}};
}

}  // namespace frit::complex_ops
