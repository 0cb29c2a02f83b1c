// The periodic functions, and their inverses.

#include <numbers>

#include "frit/backends/cpu/codegen/vector_math.h"

namespace frit::cpu::math {
namespace {

using std::numbers::pi;

// |x| as whole quarter turns, and an angle of at most an eighth of a turn.
struct Reduced {
  // Only its low bits count.
  Expr quarters;
  Expr sine;
  Expr cosine;
  Expr holds;
};

Reduced Reduce(Expr x) {
  constexpr double kQuarterTurn[] = {0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54,
                                     -0x1.f1976b7ed8fbcp-110};
  // Beyond this the three parts have too few digits.
  constexpr double kLargest = 0x1p30;
  constexpr double kRounder = 0x1.8p52;
  Expr angle = IsF64(x) ? Abs(x) : ToF64(Abs(x));
  const Expr shifted = Fma(angle, 2 / pi, kRounder);
  for (int part = 0; part < (IsF64(x) ? 3 : 2); ++part)
    angle = Fma(shifted - kRounder, -kQuarterTurn[part], angle);
  Expr quarters = BitsOf(shifted);
  if (!IsF64(x)) {
    angle = ToF32(angle);
    quarters = quarters.Convert(LLVMTrunc, x.builder().Type(DType::kI32));
  }
  const Expr square = angle * angle;
  const Expr of_sine =
      Polynomial(square, {2.72496201e-06, -0.000198400844, 0.00833333187, -0.166666667},
                 {-7.5866368828251592e-13, 1.6058530596645953e-10, -2.5052106225994401e-08,
                  2.7557319219320579e-06, -0.00019841269841265041, 0.0083333333333333315,
                  -0.16666666666666666});
  const Expr of_cosine =
      Polynomial(square, {2.44634527e-05, -0.00138875866, 0.0416666506, -0.5},
                 {-1.1367896347142009e-11, 2.0875885001628906e-09, -2.7557315555381283e-07,
                  2.4801587293661889e-05, -0.0013888888888880734, 0.041666666666666637, -0.5});
  return {quarters, Fma(angle * square, of_sine, angle), Fma(square, of_cosine, 1),
          (Abs(x) > kLargest) ^ true};
}

Expr NegatedIf(Expr condition, Expr x) { return Select(condition, Negated(x), x); }
Expr HasSignBit(Expr x) { return BitsOf(x) < 0; }

Expr SineOf(const Reduced& reduced, Expr quarters) {
  return NegatedIf(IsNotEqual(quarters & 2, 0),
                   Select(IsNotEqual(quarters & 1, 0), reduced.cosine, reduced.sine));
}

// asin(|x|) up to a half. Above that, half of acos(|x|).
Expr SmallAngle(Expr x, Expr is_large) {
  const Expr square = Select(is_large, Fma(Abs(x), -0.5, 0.5), x * x);
  const Expr sine = Select(is_large, Sqrt(square), Abs(x));
  const Expr tail = Polynomial(
      square, {0.0380850236, 0.0265545422, 0.0450013801, 0.0749885507, 0.166666724},
      {0.028757851367421566, -0.014851887071247204, 0.017400879442694021, 0.0054575067186403581,
       0.010322814350185779, 0.011479177415184906, 0.013971212973552933, 0.017352392720869973,
       0.022372172942149889, 0.030381944138531247, 0.044642857146355429, 0.074999999999984329,
       0.16666666666666669});
  return Fma(sine * square, tail, sine);
}

}  // namespace

Partial Sin(Expr x) {
  const Reduced reduced = Reduce(x);
  return {NegatedIf(HasSignBit(x), SineOf(reduced, reduced.quarters)), reduced.holds};
}

Partial Cos(Expr x) {
  const Reduced reduced = Reduce(x);
  return {SineOf(reduced, reduced.quarters + 1), reduced.holds};
}

Partial Tan(Expr x) {
  const auto [quarters, sine, cosine, holds] = Reduce(x);
  const Expr is_odd = IsNotEqual(quarters & 1, 0);
  const Expr ratio = Select(is_odd, cosine, sine) / Select(is_odd, sine, cosine);
  return {NegatedIf(is_odd ^ HasSignBit(x), ratio), holds};
}

Expr Asin(Expr x) {
  const Expr is_large = Abs(x) > 0.5;
  const Expr angle = SmallAngle(x, is_large);
  return WithSignOf(Select(is_large, Fma(angle, -2, pi / 2), angle), x);
}

Expr Acos(Expr x) {
  const Expr is_large = Abs(x) > 0.5;
  const Expr angle = SmallAngle(x, is_large);
  return Select(is_large, Select(x > 0, 2 * angle, Fma(angle, -2, pi)),
                pi / 2 - WithSignOf(angle, x));
}

Expr Atan2(Expr y, Expr x) {
  const Expr is_steep = Abs(y) > Abs(x);
  const Expr ratio = Select(is_steep, Abs(x), Abs(y)) / Select(is_steep, Abs(y), Abs(x));
  // Two zeros, or two infinities, have no ratio.
  const Expr slope = Select(IsEqual(Abs(y), Abs(x)), Select(IsEqual(y, 0), y.Like(0), 1), ratio);
  const Expr square = slope * slope;
  const Expr tail =
      Polynomial(square,
                 {-0.00238699732, 0.0135077714, -0.035871539, 0.0625016944, -0.0865688043,
                  0.110337641, -0.142785687, 0.199997393, -0.333333317},
                 {-1.1832505417555692e-05, 0.0001368724853148122, -0.00075184725269738216,
                  0.0026229778919060892,   -0.006575683344151699, 0.012756172907694298,
                  -0.020238706986393514,   0.027567942297344678,  -0.033750132001619734,
                  0.038726402140426323,    -0.04308119655330471,  0.04752086773576656,
                  -0.052612657357094542,   0.058820749563712943,  -0.066666364357776925,
                  0.076923053546786552,    -0.090909089695574027, 0.11111111107234799,
                  -0.14285714285648404,    0.19999999999999554,   -0.33333333333333331});
  Expr angle = Fma(slope * square, tail, slope);
  angle = Select(is_steep, pi / 2 - angle, angle);
  return WithSignOf(Select(HasSignBit(x), pi - angle, angle), y);
}

// Exact: the quotient is at most one too large, and either remainder is a float.
Partial Mod(Expr x, Expr y) {
  const Expr quotient = Trunc(Abs(x) / Abs(y));
  const Expr rest = Fma(Negated(quotient), Abs(y), Abs(x));
  return {WithSignOf(Select(rest < 0, rest + Abs(y), rest), x),
          (quotient < (IsF64(x) ? 0x1p52 : 0x1p23)) & IsEqual(rest, rest)};
}

}  // namespace frit::cpu::math
