// Exponentials and logarithms, and the functions that are built on them.

#include <limits>
#include <numbers>

#include "frit/backends/cpu/codegen/vector_math.h"
#include "frit/backends/cpu/math/exp_and_erf.h"

namespace frit::cpu::math {
namespace {

using std::numbers::ln2;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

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

struct Format {
  DType dtype;
  int mantissa_bits;
  int bias;
  double ln2_high;
  double ln2_low;
  // Just past where exp overflows.
  double highest_exponent;
};

Format FormatOf(Expr x) {
  return IsF64(x) ? Format{DType::kF64, 52, 1023, 0x1.62e42feep-1, 0x1.a39ef35793c76p-33, 710}
                  : Format{DType::kF32, kMantissaBits, kExponentBias, kLn2High, kLn2Low, 89};
}

// A number with twice the digits, as a sum.
struct Extended {
  Expr high;
  Expr low;
};

// Exact, if `larger` is 0 or has at least the other's exponent.
Extended ExactSum(Expr larger, Expr smaller) {
  const Expr sum = larger + smaller;
  return {sum, (larger - sum) + smaller};
}

Extended ExactProduct(Expr a, Term b) {
  const Expr product = a * b;
  return {product, Fma(a, b, Negated(product))};
}

// exp(x) = 2^n (1 + r + rest).
struct ExpParts {
  // Its low bits are n + the bias that was asked for.
  Expr exponent;
  Expr r;
  Expr rest;
};

ExpParts SplitExp(Expr x, Expr correction, int bias) {
  const Format format = FormatOf(x);
  // Floats this large have no fraction, so adding this one rounds to the nearest integer.
  const double rounder = (IsF64(x) ? 0x1.8p52 : 0x1.8p23) + bias;
  const Expr shifted = Fma(x, std::numbers::log2e, rounder);
  const Expr n = shifted - rounder;
  const Expr small = correction ? Fma(n, -format.ln2_low, correction) : n * -format.ln2_low;
  const auto [r, error] = ExactSum(Fma(n, -format.ln2_high, x), small);
  const Expr tail =
      Polynomial(r, {0.000198910805, 0.00139337307, 0.00833331084, 0.0416664642, 0.166666667, 0.5},
                 {2.0914755325893202e-09, 2.5105312729622103e-08, 2.7557273478718582e-07,
                  2.7557255170000888e-06, 2.4801587325677461e-05, 0.00019841269875002279,
                  0.0013888888888883711, 0.0083333333333260838, 0.041666666666666671,
                  0.16666666666666671, 0.5});
  return {BitsOf(shifted), r, Fma(r * r, tail, error)};
}

// exp(x + correction). The power of two is applied in two halves, as in `Shared::Exp`.
Expr CorrectedExp(Expr x, Expr correction = {}) {
  const Format format = FormatOf(x);
  const double lowest = IsF64(x) ? -1418 : -176;
  // Out of range, the correction may be anything.
  if (correction) correction = Select(Abs(x) < -lowest, correction, 0);
  const auto [exponents, r, rest] =
      SplitExp(AtMost(AtLeast(x, lowest), format.highest_exponent), correction, 2 * format.bias);
  const auto [mantissa, error] = ExactSum(r.Like(1), r);
  const Expr first = (exponents >> 1) << format.mantissa_bits;
  const Expr second = (exponents << format.mantissa_bits) - first;
  return (mantissa + (error + rest)) * first.BitsAs(format.dtype) * second.BitsAs(format.dtype);
}

// x = 2^e (1 + f), with 1 + f in [sqrt(1/2), sqrt(2)).
struct LogParts {
  Expr e;
  Expr f;
};

LogParts SplitLog(Expr x) {
  const Format format = FormatOf(x);
  const Expr is_subnormal = x < (IsF64(x) ? 0x1p-1022 : 0x1p-126);
  const Expr bits = BitsOf(Select(is_subnormal, x * 0x1p52, x));
  const Expr exponent = (bits - BitsOf(x.Like(std::numbers::sqrt2 / 2))) >> format.mantissa_bits;
  const Expr narrow =
      IsF64(x) ? exponent.Convert(LLVMTrunc, x.builder().Type(DType::kI32)) : exponent;
  const Expr e = narrow.Convert(LLVMSIToFP, x.element_type());
  return {Select(is_subnormal, e - 52, e),
          (bits - (exponent << format.mantissa_bits)).BitsAs(format.dtype) - 1};
}

Expr LogOrItsLimit(Expr x, Expr log) {
  return Select((x > 0) & (x < kInfinity), log,
                Select(IsEqual(x, 0), -kInfinity, Select(x < 0, kNan, x)));
}

// With s = f / (2 + f), log(1 + f) = 2 s + 2/3 s³ + s⁵ LogTail(s²).
Expr LogTail(Expr square) {
  return Polynomial(
      square, {0.12913496066803151, 0.13285967273890614, 0.15385574500458829, 0.18181808251607398,
               0.22222222271077449, 0.28571428571338559, 0.40000000000000024});
}

// Of an f64 that is not negative. A power magnifies its logarithm's error by up to 700.
Extended ExtendedLog(Expr x) {
  constexpr double kTwoThirds = 2.0 / 3;
  constexpr double kRestOfTwoThirds = 0x1.5555555555555p-55;
  const Format format = FormatOf(x);
  const auto [e, f] = SplitLog(x);
  const Extended divisor = ExactSum(f.Like(2), f);
  const Expr reciprocal = 1 / divisor.high;
  const Expr s = f * reciprocal;
  const Expr s_low = (Fma(Negated(s), divisor.high, f) - s * divisor.low) * reciprocal;
  const Extended square = ExactProduct(s, s);
  const Extended cube = ExactProduct(square.high, s);
  const Expr cube_low = Fma(3 * square.high, s_low, Fma(square.low, s, cube.low));
  const Extended term = ExactProduct(cube.high, kTwoThirds);
  const Expr tail = cube.high * Fma(square.high, LogTail(square.high), kRestOfTwoThirds);
  const Extended first = ExactSum(e * format.ln2_high, 2 * s);
  const Extended second = ExactSum(first.high, term.high);
  const Expr errors = Fma(cube_low, kTwoThirds, term.low) + (first.low + second.low + 2 * s_low);
  const Extended log = ExactSum(second.high, Fma(e, format.ln2_low, errors) + tail);
  return {LogOrItsLimit(x, log.high), log.low};
}

Expr PowerOfPositive(Expr x, Expr y) {
  if (!IsF64(x)) return ToF32(Exp(ToF64(y) * Log(ToF64(x))));
  const Extended log = ExtendedLog(x);
  const Extended product = ExactProduct(log.high, y);
  return CorrectedExp(product.high, Fma(log.low, y, product.low));
}

// Beyond this, exp(-x) is lost beside exp(x), and only its square root is safe from overflow.
constexpr double kFar = 20;
// Beyond this, 1 is lost beside x, and x² may soon overflow.
constexpr double kHuge = 0x1p56;

}  // namespace

Expr Exp(Expr x) { return IsF64(x) ? CorrectedExp(x) : Shared::Exp(x); }

Expr Expm1(Expr x) {
  // By way of half the result, since the whole power of two may overflow.
  const Format format = FormatOf(x);
  const auto [exponent, r, rest] =
      SplitExp(AtMost(AtLeast(x, -40), format.highest_exponent), {}, format.bias - 1);
  const Expr half = (exponent << format.mantissa_bits).BitsAs(format.dtype);
  return Select(Abs(x) < 0x1p-60, x, 2 * Fma(half, r + rest, half - 0.5));
}

Expr Log(Expr x) {
  const Format format = FormatOf(x);
  const auto [e, f] = SplitLog(x);
  Expr rest = e * format.ln2_low;
  if (IsF64(x)) {
    const Expr s = f / (2 + f);
    const Expr square = s * s;
    const Expr half_square = 0.5 * f * f;
    rest =
        Fma(s, Fma(square, Fma(square, LogTail(square), 2.0 / 3), half_square), rest) - half_square;
  } else {
    rest = Fma(f * f,
               Polynomial(f, {-0.0763449296, 0.12761575, -0.131601825, 0.142017588, -0.166233569,
                              0.200012267, -0.250008196, 0.333333313, -0.5}),
               rest);
  }
  return LogOrItsLimit(x, Fma(e, format.ln2_high, rest + f));
}

Expr Log1p(Expr x) {
  // The ratio undoes the rounding of the sum.
  const Expr sum = x + 1;
  const Expr rounded = sum - 1;
  return Select(IsEqual(rounded, 0) | IsEqual(x, kInfinity), x, Log(sum) * (x / rounded));
}

Expr Pow(Expr x, Expr y) {
  if (!IsF64(x) && x.get() == x.Like(2).get()) {
    const Extended product = ExactProduct(y, ln2);
    return CorrectedExp(product.high, Fma(y, ln2 - static_cast<float>(ln2), product.low));
  }
  const Expr size = Select(IsEqual(Abs(x), 1) & IsEqual(y, y), 1, PowerOfPositive(Abs(x), y));
  const Expr is_whole = IsEqual(Trunc(y), y);
  const Expr is_odd = is_whole & IsNotEqual(Trunc(y * 0.5), y * 0.5);
  const Expr has_no_root = (x < 0) & (x > -kInfinity) & (is_whole ^ true);
  return Select(IsEqual(y, 0) | IsEqual(x, 1), 1,
                Select(has_no_root, kNan, Select(is_odd, WithSignOf(size, x), size)));
}

Expr Sinh(Expr x) {
  const Expr is_far = Abs(x) > kFar;
  const Expr excess = Expm1(Abs(x) * Select(is_far, x.Like(0.5), 1));
  const Expr power = excess + 1;
  return WithSignOf(Select(is_far, 0.5 * power * power, 0.5 * (excess + excess / power)), x);
}

Expr Cosh(Expr x) {
  const Expr is_far = Abs(x) > kFar;
  const Expr power = Exp(Abs(x) * Select(is_far, x.Like(0.5), 1));
  return Select(is_far, 0.5 * power * power, Fma(0.5, power, 0.5 / power));
}

Expr Tanh(Expr x) {
  if (IsF64(x)) {
    const Expr excess = Expm1(2 * AtMost(Abs(x), kFar));
    return WithSignOf(excess / (excess + 2), x);
  }
  constexpr double kP[] = {1.34198332e-08, 2.06612713e-05, 0.00349899661, 0.133839801, 1};
  constexpr double kQ[] = {7.80473385e-07, 0.000329103903, 0.0258902088, 0.46717301, 1};
  return Shared::SaturatingRatio(x, 9.125, kP, kQ);
}

Expr Asinh(Expr x) {
  const Expr size = Abs(x);
  const Expr is_huge = size > kHuge;
  const Expr log = Log1p(Select(is_huge, size, size + x * x / (1 + Sqrt(Fma(x, x, 1)))));
  return WithSignOf(Select(is_huge, log + ln2, log), x);
}

Expr Acosh(Expr x) {
  const Expr excess = x - 1;
  const Expr is_huge = x > kHuge;
  const Expr log = Log1p(Select(is_huge, x, excess + Sqrt(Fma(excess, excess, 2 * excess))));
  return Select(x < 1, kNan, Select(is_huge, log + ln2, log));
}

Expr Atanh(Expr x) { return WithSignOf(0.5 * Log1p(2 * (Abs(x) / (1 - Abs(x)))), x); }

Expr Erf(Expr x) {
  if (!IsF64(x)) return Shared::Erf(x);
  const Expr tail =
      Polynomial(x * x, {-7.7958988270021425e-10, 1.3720064546777686e-08, -1.6208483801871705e-07,
                         1.6447424703317362e-06, -1.4924736907419661e-05, 0.00012055294904839707,
                         -0.00085483259753896918, 0.0052239776071164225, -0.02686617064323777,
                         0.11283791670945006, -0.37612638903183543, 0.12837916709551256});
  return WithSignOf(Select(Abs(x) < 1, Fma(x, tail, x), 1 - Erfc(Abs(x))), x);
}

Expr Erfc(Expr x) {
  // erfc(a) (1 + 2a) exp(a²) stays near 1, and is smooth in (a - 4) / (a + 4).
  const Expr a = AtMost(Abs(x), IsF64(x) ? 27.3 : 10.1);
  const Expr excess =
      Polynomial((a - 4) / (a + 4),
                 {0.00460351455, -0.0177349035, 0.0367247768, -0.0658296064, 0.0939315055,
                  -0.101099101, 0.0680748151, 0.0153825096, -0.139620528, 0.232995091},
                 {-8.8278241394762649e-09, -9.2297829649065689e-09, 1.018155763923159e-07,
                  5.8295860251036508e-08,  -8.1908031484500407e-07, 3.1046088701816412e-07,
                  5.7072832284892709e-06,  -1.1232342560632099e-05, -2.4398917153665706e-05,
                  0.00015062573837285406,  -0.00019925657847632148, -0.00075777431355172615,
                  0.005031969925454691,    -0.016197733896283931,   0.037167515546005871,
                  -0.066330365827137402,   0.093732834997724779,    -0.10103906603559304,
                  0.068097054254710743,    0.015379652102606434,    -0.13962111684056264,
                  0.23299511862555256});
  const Extended square = ExactProduct(a, a);
  const Expr factor = (1 + Fma(Negated(square.low), 1 + excess, excess)) / Fma(2, a, 1);
  const Expr tail = factor * Exp(Negated(square.high));
  return Select(a < 0x1p-60, 1, Select(x < 0, 2 - tail, tail));
}

Partial Lgamma(Expr x) {
  // Stirling's series, from 8 up. In f64 enough digits survive near the zeros at 1 and 2.
  constexpr int kLeast = 8;
  const Expr wide = ToF64(x);
  Expr skipped = wide;
  for (int step = 1; step < kLeast; ++step) skipped = skipped * (wide + step);
  const Expr is_small = wide < kLeast;
  const Expr z = Select(is_small, wide + kLeast, wide);
  const Expr reciprocal = 1 / z;
  const Expr series = Polynomial(
      reciprocal * reciprocal,
      {1.0 / 156, -691.0 / 360360, 1.0 / 1188, -1.0 / 1680, 1.0 / 1260, -1.0 / 360, 1.0 / 12});
  constexpr double kLogOfRootOfTwoPi = 0.91893853320467274;
  const Expr result = Fma(z - 0.5, Log(z), Negated(z)) - Log(Select(is_small, skipped, 1)) +
                      Fma(series, reciprocal, kLogOfRootOfTwoPi);
  return {Select(IsEqual(x, 1) | IsEqual(x, 2), 0, ToF32(result)), (x > 0) & (x < kInfinity)};
}

}  // namespace frit::cpu::math
