#include "frit/ir/core/scalar_op.h"

#include <algorithm>
#include <cmath>

#include "frit/ir/error.h"

namespace frit {
namespace {

// Unsigned, so that overflow wraps.
uint64_t IntegerPower(int64_t base, int64_t exponent) {
  if (exponent < 0) return base == 1 ? 1 : base == -1 ? (exponent % 2 == 0 ? 1 : -1) : 0;
  uint64_t result = 1;
  for (uint64_t square = base; exponent != 0; exponent >>= 1, square *= square) {
    if (exponent & 1) result *= square;
  }
  return result;
}

// std::lgamma writes a global.
double LogGamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

}  // namespace

#define FRIT_MEANS(name, expression)        \
  case ScalarOp::name:                      \
    for (int64_t i = 0; i < count; ++i) {   \
      [[maybe_unused]] const auto x = a[i]; \
      [[maybe_unused]] const auto y = b[i]; \
      out[i] = expression;                  \
    }                                       \
    return

#define FRIT_COMPARISONS          \
  FRIT_MEANS(kEqual, x == y);     \
  FRIT_MEANS(kNotEqual, x != y);  \
  FRIT_MEANS(kLess, x < y);       \
  FRIT_MEANS(kLessEqual, x <= y); \
  FRIT_MEANS(kGreater, x > y);    \
  FRIT_MEANS(kGreaterEqual, x >= y)

void ApplyScalarOp(ScalarOp op, const double* a, const double* b, int64_t count, double* out) {
  switch (op) {
    FRIT_MEANS(kNegate, -x);
    FRIT_MEANS(kAbs, std::abs(x));
    FRIT_MEANS(kFloor, std::floor(x));
    FRIT_MEANS(kCeil, std::ceil(x));
    FRIT_MEANS(kRound, std::nearbyint(x));
    FRIT_MEANS(kTrunc, std::trunc(x));
    FRIT_MEANS(kSqrt, std::sqrt(x));
    FRIT_MEANS(kExp, std::exp(x));
    FRIT_MEANS(kExpm1, std::expm1(x));
    FRIT_MEANS(kLog, std::log(x));
    FRIT_MEANS(kLog1p, std::log1p(x));
    FRIT_MEANS(kTanh, std::tanh(x));
    FRIT_MEANS(kErf, std::erf(x));
    FRIT_MEANS(kErfc, std::erfc(x));
    FRIT_MEANS(kLgamma, LogGamma(x));
    FRIT_MEANS(kSin, std::sin(x));
    FRIT_MEANS(kCos, std::cos(x));
    FRIT_MEANS(kTan, std::tan(x));
    FRIT_MEANS(kAsin, std::asin(x));
    FRIT_MEANS(kAcos, std::acos(x));
    FRIT_MEANS(kAtan, std::atan(x));
    FRIT_MEANS(kSinh, std::sinh(x));
    FRIT_MEANS(kCosh, std::cosh(x));
    FRIT_MEANS(kAsinh, std::asinh(x));
    FRIT_MEANS(kAcosh, std::acosh(x));
    FRIT_MEANS(kAtanh, std::atanh(x));
    FRIT_MEANS(kAdd, x + y);
    FRIT_MEANS(kSubtract, x - y);
    FRIT_MEANS(kMultiply, (x * y));
    FRIT_MEANS(kDivide, x / y);
    FRIT_MEANS(kMod, std::fmod(x, y));
    FRIT_MEANS(kPow, std::pow(x, y));
    FRIT_MEANS(kAtan2, std::atan2(x, y));
    FRIT_MEANS(kMax, std::isnan(y) || y > x ? y : x);
    FRIT_MEANS(kMin, std::isnan(y) || y < x ? y : x);
    FRIT_COMPARISONS;
    default:
      Fail("scalar op ", static_cast<int>(op), " is not defined on floats");
  }
}

void ApplyScalarOp(ScalarOp op, const int64_t* a, const int64_t* b, int64_t count, int64_t* out) {
  const auto wrap = [](int64_t value) { return static_cast<uint64_t>(value); };
  switch (op) {
    FRIT_MEANS(kNegate, -wrap(x));
    FRIT_MEANS(kAbs, x < 0 ? -wrap(x) : wrap(x));
    FRIT_MEANS(kNot, ~x);
    FRIT_MEANS(kAdd, wrap(x) + wrap(y));
    FRIT_MEANS(kSubtract, wrap(x) - wrap(y));
    FRIT_MEANS(kMultiply, wrap(x) * wrap(y));
    FRIT_MEANS(kDivide, y == 0 ? 0 : y == -1 ? -wrap(x) : wrap(x / y));
    FRIT_MEANS(kMod, y == 0 ? x : y == -1 ? 0 : x % y);
    FRIT_MEANS(kPow, IntegerPower(x, y));
    FRIT_MEANS(kMax, std::max(x, y));
    FRIT_MEANS(kMin, std::min(x, y));
    FRIT_MEANS(kAnd, (x & y));
    FRIT_MEANS(kOr, x | y);
    FRIT_MEANS(kXor, x ^ y);
    FRIT_MEANS(kShiftLeft, wrap(y) < 64 ? wrap(x) << y : 0);
    FRIT_MEANS(kShiftRight, x >> std::min<uint64_t>(y, 63));
    FRIT_COMPARISONS;
    default:
      Fail("scalar op ", static_cast<int>(op), " is not defined on integers");
  }
}

}  // namespace frit
