#include "frit/backends/cpu/codegen/vector_math.h"

#include <bit>
#include <limits>
#include <numbers>

#include "frit/backends/cpu/math/exp_and_erf.h"

namespace frit::cpu::math {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct LlvmOps {
  using Floats = Expr;
  static Expr Like(Expr x, double number) { return x.Like(number); }
  static Expr MultiplyAdd(Expr a, Expr b, Expr c) { return Fma(a, b, c); }
  static Expr ToBits(Expr x) { return x.BitsAs(DType::kI32); }
  static Expr FromBits(Expr bits) { return bits.BitsAs(DType::kF32); }
  static Expr IfLess(Expr a, Expr b, Expr then, Expr otherwise) {
    return Select(a < b, then, otherwise);
  }
};
using Shared = ExpAndErf<LlvmOps>;

}  // namespace

Expr Exp(Expr x) { return Shared::Exp(x); }

Expr Expm1(Expr x) {
  const Expr is_small = Intrinsic("llvm.fabs", {x}) < std::numbers::ln2 / 2;
  return Select(is_small, Shared::ExpSlope(x) * x, Exp(x) - 1);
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
  const Expr result = Fma(e, kLn2High, Fma(f * f, Shared::Polynomial(f, kTail), e * kLn2Low) + f);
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
  return Shared::SaturatingRatio(x, 9.125, kP, kQ);
}

Expr Erf(Expr x) { return Shared::Erf(x); }

}  // namespace frit::cpu::math
