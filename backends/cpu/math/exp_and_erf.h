#pragma once

#include <cstddef>
#include <numbers>

namespace frit::cpu::math {

inline constexpr int kMantissaBits = 23;
inline constexpr int kExponentBias = 127;
// ln 2 in two parts. The first is short enough that its product with an exponent is exact.
inline constexpr double kLn2High = 0x1.62ep-1;
inline constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

// Branch-free exp and erf in f32, for any kind of vector. The code generator instantiates this on
// LLVM's values, and the packed kernels on the compiler's vectors. The coefficients are minimax
// fits of the relative error, and docs/cpu.md gives the bounds.
//
// `Ops::Floats` and its bits have the arithmetic operators. `Ops` supplies the rest:
//   Like(x, number)                 the number, in a vector of x's type
//   MultiplyAdd(a, b, c)            a·b + c, rounded once
//   ToBits(x), FromBits(bits)       the same lanes as i32, and back
//   IfLess(a, b, then, otherwise)   `then` in the lanes where a < b
template <typename Ops>
class ExpAndErf {
 public:
  using Floats = typename Ops::Floats;

  [[gnu::always_inline]] static Floats Exp(Floats x) {
    // The power of two may be subnormal or overflow where the result does not, so it is applied in
    // two halves. At the lower limit both have the bits of zero, so a masked score of minus
    // infinity gives 0 without a slow underflow.
    const auto [mantissa, shifted] = SplitExp(Clamp(x, -176, 89), 2 * kExponentBias);
    const auto exponents = Ops::ToBits(shifted);
    const auto first = (exponents >> 1) << kMantissaBits;
    const auto second = (exponents << kMantissaBits) - first;
    return mantissa * Ops::FromBits(first) * Ops::FromBits(second);
  }

  // `Exp` in fewer instructions, for x <= 0. It gives 0 for a result below about 1.6e-38.
  [[gnu::always_inline]] static Floats ExpOfNegative(Floats x) {
    const auto [mantissa, shifted] = SplitExp(x, kExponentBias);
    const Floats power = Ops::FromBits(Ops::ToBits(shifted) << kMantissaBits);
    return Ops::IfLess(x, Ops::Like(x, -87), Ops::Like(x, 0), mantissa * power);
  }

  // (exp(r) - 1) / r, for |r| <= ln(2) / 2.
  [[gnu::always_inline]] static Floats ExpSlope(Floats r) {
    return Polynomial(r, {0.00138145592, 0.0083687352, 0.041668389, 0.166665211, 0.49999994, 1});
  }

  [[gnu::always_inline]] static Floats Erf(Floats x) {
    return SaturatingRatio(
        x, 4.125,
        {2.07041126e-06, 0.000284564245, 0.00371657591, 0.0526018105, 0.189160377, 1.12837923},
        {3.82844337e-05, 0.00115206034, 0.0148710478, 0.113610104, 0.500971973, 1});
  }

  // The highest power's coefficient comes first.
  template <size_t kCount>
  [[gnu::always_inline]] static Floats Polynomial(Floats x, const double (&coefficients)[kCount]) {
    Floats sum = Ops::Like(x, coefficients[0]);
#pragma GCC unroll 16
    for (size_t next = 1; next < kCount; ++next) {
      sum = Ops::MultiplyAdd(sum, x, Ops::Like(x, coefficients[next]));
    }
    return sum;
  }

  // x P(x²) / Q(x²), for a function that levels off at -1 and 1. The ratio reaches 1 by `limit`.
  template <size_t kCount>
  [[gnu::always_inline]] static Floats SaturatingRatio(Floats x, double limit,
                                                       const double (&p)[kCount],
                                                       const double (&q)[kCount]) {
    x = Clamp(x, -limit, limit);
    const Floats square = x * x;
    return Clamp(x * Polynomial(square, p) / Polynomial(square, q), -1, 1);
  }

 private:
  // exp(x) = mantissa · 2^n, and the low bits of `shifted` hold n + bias.
  struct ExpParts {
    Floats mantissa;
    Floats shifted;
  };

  [[gnu::always_inline]] static ExpParts SplitExp(Floats x, int bias) {
    // Floats this large have no fraction, so adding this one rounds to the nearest integer.
    const Floats rounder = Ops::Like(x, 0x1.8p23 + bias);
    const Floats shifted = Ops::MultiplyAdd(x, Ops::Like(x, std::numbers::log2e), rounder);
    const Floats n = shifted - rounder;
    const Floats rough = Ops::MultiplyAdd(n, Ops::Like(x, -kLn2High), x);
    const Floats r = Ops::MultiplyAdd(n, Ops::Like(x, -kLn2Low), rough);
    return {Ops::MultiplyAdd(ExpSlope(r), r, Ops::Like(x, 1)), shifted};
  }

  // A NaN stays NaN.
  [[gnu::always_inline]] static Floats Clamp(Floats x, double least, double most) {
    const Floats low = Ops::Like(x, least);
    const Floats high = Ops::Like(x, most);
    x = Ops::IfLess(x, low, low, x);
    return Ops::IfLess(high, x, high, x);
  }
};

}  // namespace frit::cpu::math
