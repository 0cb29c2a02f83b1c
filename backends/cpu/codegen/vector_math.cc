#include "frit/backends/cpu/codegen/vector_math.h"

#include <bit>
#include <limits>
#include <numbers>
#include <span>

namespace frit::cpu::math {
namespace {

using Coefficients = std::span<const double>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int kMantissaBits = 23;
constexpr int kExponentBias = 127;
// ln 2 in two parts. The first is short enough that its product with an exponent is exact.
constexpr double kLn2High = 0x1.62ep-1;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

// The highest power comes first.
Expr Polynomial(Expr x, Coefficients coefficients) {
  Expr sum = x.Like(coefficients[0]);
  for (double coefficient : coefficients.subspan(1)) sum = Fma(sum, x, coefficient);
  return sum;
}

// (exp(r) - 1 - r) / r^2, for |r| <= ln(2) / 2.
Expr ExpTail(Expr r) {
  constexpr double kTail[] = {0.00138145592, 0.0083687352, 0.041668389, 0.166665211, 0.49999994};
  return Polynomial(r, kTail);
}

// x P(x^2) / Q(x^2), for a function that saturates at -1 and 1. The ratio has reached 1 at `limit`.
Expr SaturatingRatio(Expr x, double limit, Coefficients p, Coefficients q) {
  x = AtMost(AtLeast(x, -limit), limit);
  const Expr square = x * x;
  return AtMost(AtLeast(x * Polynomial(square, p) / Polynomial(square, q), -1), 1);
}

}  // namespace

Expr Exp(Expr x) {
  // exp(x) = 2^n exp(r). At the lower limit both factors of 2^n have the bits of zero, so a masked
  // score of minus infinity gives 0 without a slow underflow.
  x = AtMost(AtLeast(x, -176), 89);
  // The sum holds n, plus both factors' biases, in its low bits.
  constexpr double kRounder = 0x1.8p23 + 2 * kExponentBias;
  const Expr shifted = Fma(x, std::numbers::log2e, kRounder);
  const Expr n = shifted - kRounder;
  const Expr r = Fma(n, -kLn2Low, Fma(n, -kLn2High, x));
  const Expr mantissa = Fma(Fma(ExpTail(r), r, 1), r, 1);
  // Two factors, because 2^n itself may be subnormal or overflow where the result does not.
  const Expr exponents = shifted.BitsAs(DType::kI32);
  const Expr first = (exponents >> 1) << kMantissaBits;
  const Expr second = (exponents << kMantissaBits) - first;
  return mantissa * first.BitsAs(DType::kF32) * second.BitsAs(DType::kF32);
}

Expr Expm1(Expr x) {
  const Expr is_small = Intrinsic("llvm.fabs", {x}) < std::numbers::ln2 / 2;
  return Select(is_small, Fma(ExpTail(x), x, 1) * x, Exp(x) - 1);
}

Expr Log(Expr x) {
  // x = 2^e (1 + f), with 1 + f in [sqrt(1/2), sqrt(2)).
  const Expr is_subnormal = x < std::numeric_limits<float>::min();
  const Expr bits = Select(is_subnormal, x * 0x1p23, x).BitsAs(DType::kI32);
  const Expr exponent =
      (bits - std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2)) >> kMantissaBits;
  const Expr f = (bits - (exponent << kMantissaBits)).BitsAs(DType::kF32) - 1;
  const Expr e =
      Select(is_subnormal, exponent - 23, exponent).Convert(LLVMSIToFP, x.element_type());
  constexpr double kTail[] = {-0.0763449296, 0.12761575,   -0.131601825, 0.142017588, -0.166233569,
                              0.200012267,   -0.250008196, 0.333333313,  -0.5};
  const Expr result = Fma(e, kLn2High, Fma(f * f, Polynomial(f, kTail), e * kLn2Low) + f);
  const Expr special =
      Select(IsEqual(x, 0), -kInfinity, Select(x < 0, std::numeric_limits<double>::quiet_NaN(), x));
  return Select((x > 0) & (x < kInfinity), result, special);
}

Expr Log1p(Expr x) {
  // The ratio undoes the rounding of the sum.
  const Expr sum = x + 1;
  const Expr rounded = sum - 1;
  return Select(IsEqual(rounded, 0) | IsEqual(x, kInfinity), x, Log(sum) * (x / rounded));
}

Expr Tanh(Expr x) {
  constexpr double kP[] = {1.34198332e-08, 2.06612713e-05, 0.00349899661, 0.133839801, 1};
  constexpr double kQ[] = {7.80473385e-07, 0.000329103903, 0.0258902088, 0.46717301, 1};
  return SaturatingRatio(x, 9.125, kP, kQ);
}

Expr Erf(Expr x) {
  constexpr double kP[] = {2.07041126e-06, 0.000284564245, 0.00371657591,
                           0.0526018105,   0.189160377,    1.12837923};
  constexpr double kQ[] = {3.82844337e-05, 0.00115206034, 0.0148710478,
                           0.113610104,    0.500971973,   1};
  return SaturatingRatio(x, 4.125, kP, kQ);
}

}  // namespace frit::cpu::math
