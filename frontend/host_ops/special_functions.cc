// Special functions, most of them from Eigen, with PyTorch's values at poles and outside domains.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <unsupported/Eigen/SpecialFunctions>
#include <utility>

#include "frit/frontend/host_ops/families.h"

namespace frit::frontend {
namespace {

namespace eigen = Eigen::numext;
using std::numbers::pi;
using std::numbers::sqrt2;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

bool IsPole(double x) { return x <= 0 && x == std::floor(x); }

// For a function that has no value below 0, and a pole there.
double OnPositives(double x, double value, double pole) {
  return x > 0 ? value : x == 0 ? pole : kNan;
}

double Digamma(double x) { return x == 0 ? std::copysign(kInfinity, -x) : eigen::digamma(x); }

double Zeta(double x, double q) {
  if (x == 1 || (x > 1 && IsPole(q))) return kInfinity;
  return eigen::zeta(x, q);
}

double Polygamma(double n, double x) {
  if (n == 0) return Digamma(x);
  // By reflection, which takes no time for a very negative x.
  if (n == 1 && x < 0.5) return std::pow(pi / std::sin(pi * x), 2) - Zeta(2, 1 - x);
  return (std::fmod(n, 2) == 0 ? -1 : 1) * std::tgamma(n + 1) * Zeta(n + 1, x);
}

// The regularised incomplete gamma function: the lower if `side` is 1, and the upper if it is -1.
double IncompleteGamma(double a, double x, double side) {
  // Beyond this Eigen's series stops short, and one term of Temme's expansion is enough.
  constexpr double kLarge = 2e4;
  const auto from_lower = [&](double lower) { return side > 0 ? lower : 1 - lower; };
  if (!(a >= 0 && x >= 0) || (a == x && (a == 0 || a == kInfinity))) return kNan;
  if (a == 0 || x == kInfinity) return from_lower(1);
  if (x == 0 || a == kInfinity) return from_lower(0);
  // Eigen takes the upper from 1, which leaves no digits of it. It is in proportion to so small an
  // a.
  constexpr double kSmall = 1e-8;
  if (a < kSmall && side < 0) return eigen::igammac(kSmall, x) * (a / kSmall);
  if (a < kLarge) return side > 0 ? eigen::igamma(a, x) : eigen::igammac(a, x);
  const double excess = x / a - 1;
  const double eta = std::copysign(std::sqrt(2 * (excess - std::log1p(excess))), excess);
  const double term = std::abs(excess) < 1e-4 ? eta / 12 - 1.0 / 3 : 1 / excess - 1 / eta;
  return std::erfc(-side * eta * std::sqrt(a / 2)) / 2 -
         side * term * std::exp(-a * eta * eta / 2) / std::sqrt(2 * pi * a);
}

double Ndtri(double p) { return p >= 0 && p <= 1 ? eigen::ndtri(p) : kNan; }

// One step of Newton's method restores the digits that 1 - |x| loses near 0.
double Erfinv(double x) {
  const double guess = std::copysign(Ndtri((1 - std::abs(x)) / 2) / sqrt2, x);
  if (!(std::abs(x) < 0.5) || x == 0) return guess;
  return guess - (std::erf(guess) - x) * std::sqrt(pi) / 2 * std::exp(guess * guess);
}

double Erfcx(double x) {
  if (!(x > 25)) return std::exp(x * x) * std::erfc(x);
  double series = 1;
  for (int k = 11; k > 0; k -= 2) series = 1 - k * series / (2 * x * x);
  return series / (x * std::sqrt(pi));
}

double LogNdtr(double x) {
  return x < -1 ? std::log(Erfcx(-x / sqrt2) / 2) - x * x / 2
                : std::log1p(-std::erfc(x / sqrt2) / 2);
}

double BinaryExponent(double x) {
  int exponent = 0;
  if (std::isfinite(x)) std::frexp(x, &exponent);
  return exponent;
}

// The polynomial of a degree, from that of degree 1 and `next(k, degree k, degree k - 1)`.
template <typename Next>
double ByRecurrence(double degree, double first, Next next) {
  if (!(degree > -1 && degree < 0x1p63)) return 0;
  double previous = 1;
  double present = degree < 1 ? 1 : first;
  for (int64_t k = 1; k < static_cast<int64_t>(degree) && !std::isnan(present); ++k)
    previous = std::exchange(present, next(static_cast<double>(k), present, previous));
  return present;
}

double Chebyshev(double x, double degree, double first) {
  return ByRecurrence(degree, first, [x](double, double p, double q) { return 2 * x * p - q; });
}

// `scale` is 2 for the physicists' polynomials, and 1 for the probabilists'.
double Hermite(double x, double degree, double scale) {
  return ByRecurrence(degree, scale * x,
                      [=](double k, double p, double q) { return scale * (x * p - k * q); });
}

double Laguerre(double x, double degree) {
  return ByRecurrence(degree, 1 - x, [x](double k, double p, double q) {
    return ((2 * k + 1 - x) * p - k * q) / (k + 1);
  });
}

double Legendre(double x, double degree) {
  return ByRecurrence(degree, x, [x](double k, double p, double q) {
    return ((2 * k + 1) * x * p - k * q) / (k + 1);
  });
}

// Far enough in a distribution's tail that no draw is beyond it.
double FarTail(double mean) { return std::ceil(mean + 10 * std::sqrt(mean) + 30); }

double PoissonQuantile(double u, double rate) {
  constexpr double kQuickToSum = 200;
  double high = FarTail(rate);
  if (rate < kQuickToSum) {
    double count = 0;
    for (double term = std::exp(-rate), sum = term; sum <= u && count < high; sum += term)
      term *= rate / ++count;
    return count;
  }
  // By bisection, from a few counts around the normal approximation if those enclose it.
  const auto is_enough = [=](double count) { return IncompleteGamma(count + 1, rate, -1) > u; };
  const double z = Ndtri(u);
  const double guess = std::floor(rate + z * std::sqrt(rate) + (z * z + 2) / 6);
  double low = is_enough(guess - 2) ? -1 : guess - 2;
  if (is_enough(guess + 2)) high = guess + 2;
  for (double middle = 0; (middle = std::floor((low + high) / 2)) > low && middle < high;)
    (is_enough(middle) ? high : low) = middle;
  return high;
}

// By Halley's method on log x, with bisection wherever that leaves the known range.
double GammaQuantile(double u, double shape) {
  int sign = 0;
  const double log_gamma = lgamma_r(shape, &sign);
  double low = -745;
  double high = std::log(FarTail(shape));
  // The first guess is right near 0. The second, Wilson and Hilferty's, is for large shapes.
  const double root = 1 - 1 / (9 * shape) + Ndtri(u) / (3 * std::sqrt(shape));
  double log_x =
      std::fmax((std::log(u * shape) + log_gamma) / shape, std::log(shape * root * root * root));
  for (int round = 0; round < 64; ++round) {
    if (!(log_x > low && log_x < high)) log_x = (low + high) / 2;
    const double x = std::exp(log_x);
    const double excess = IncompleteGamma(shape, x, 1) - u;
    (excess > 0 ? high : low) = log_x;
    const double newton = excess / std::exp(shape * log_x - x - log_gamma);
    log_x -= newton / std::max(1 - newton * (shape - x) / 2, 0.5);
    if (std::abs(newton) * std::sqrt(1 + shape) < 1e-5) return std::exp(log_x);
  }
  return std::exp(high);
}

struct Function {
  std::string_view name;
  int arity;
  double (*apply)(double, double);
};

#define FRIT_UNARY(name, formula) {name, 1, [](double x, double) -> double { return formula; }}
#define FRIT_BINARY(name, formula) {name, 2, [](double x, double y) -> double { return formula; }}
constexpr Function kFunctions[] = {
    FRIT_UNARY("bessel_i0", eigen::bessel_i0(x)),
    FRIT_UNARY("bessel_i0e", eigen::bessel_i0e(x)),
    FRIT_UNARY("bessel_i1", eigen::bessel_i1(x)),
    FRIT_UNARY("bessel_i1e", eigen::bessel_i1e(x)),
    FRIT_UNARY("bessel_j0", eigen::bessel_j0(x)),
    FRIT_UNARY("bessel_j1", eigen::bessel_j1(x)),
    FRIT_UNARY("bessel_k0", OnPositives(x, eigen::bessel_k0(x), kInfinity)),
    FRIT_UNARY("bessel_k0e", OnPositives(x, eigen::bessel_k0e(x), kInfinity)),
    FRIT_UNARY("bessel_k1", OnPositives(x, eigen::bessel_k1(x), kInfinity)),
    FRIT_UNARY("bessel_k1e", OnPositives(x, eigen::bessel_k1e(x), kInfinity)),
    FRIT_UNARY("bessel_y0", OnPositives(x, eigen::bessel_y0(x), -kInfinity)),
    FRIT_UNARY("bessel_y1", OnPositives(x, eigen::bessel_y1(x), -kInfinity)),
    FRIT_UNARY("binary_exponent", BinaryExponent(x)),
    FRIT_BINARY("chebyshev_t", Chebyshev(x, y, x)),
    FRIT_BINARY("chebyshev_u", Chebyshev(x, y, 2 * x)),
    FRIT_BINARY("chebyshev_v", Chebyshev(x, y, 2 * x - 1)),
    FRIT_BINARY("chebyshev_w", Chebyshev(x, y, 2 * x + 1)),
    FRIT_UNARY("erfcx", Erfcx(x)),
    FRIT_UNARY("erfinv", Erfinv(x)),
    FRIT_BINARY("gamma_quantile", GammaQuantile(x, y)),
    FRIT_BINARY("hermite_h", Hermite(x, y, 2)),
    FRIT_BINARY("hermite_he", Hermite(x, y, 1)),
    FRIT_BINARY("igamma", IncompleteGamma(x, y, 1)),
    FRIT_BINARY("igammac", IncompleteGamma(x, y, -1)),
    FRIT_BINARY("laguerre", Laguerre(x, y)),
    FRIT_BINARY("legendre", Legendre(x, y)),
    FRIT_UNARY("log_ndtr", LogNdtr(x)),
    FRIT_UNARY("ndtri", Ndtri(x)),
    FRIT_BINARY("poisson_quantile", PoissonQuantile(x, y)),
    FRIT_BINARY("polygamma", Polygamma(x, y)),
    FRIT_BINARY("zeta", Zeta(x, y)),
};
#undef FRIT_UNARY
#undef FRIT_BINARY

const Function& FunctionOf(const Op& op) {
  const auto* found = std::ranges::find(kFunctions, op["name"].string(), &Function::name);
  Require(found != std::end(kFunctions), "there is no function '", op["name"].string(), "'");
  return *found;
}

SymbolicTypes Infer(const Op& op) {
  Require(op.num_operands() == FunctionOf(op).arity, "takes ", FunctionOf(op).arity, " operands");
  const SymbolicType type{DType::kF64, op.operand(0).sizes()};
  for (Value operand : op.operands()) RequireType("each operand", operand, type);
  return {type};
}

HostWork Plan(const Op& op) {
  return {op.result().num_elements(), 128,
          [function = FunctionOf(op)](HostBuffers buffers, int64_t first, int64_t end) {
            const double* x = As<double>(buffers[0]);
            const double* y = As<double>(buffers[function.arity - 1]);
            std::transform(x + first, x + end, y + first,
                           As<double>(buffers[function.arity]) + first, function.apply);
          }};
}

}  // namespace

std::vector<HostOp> SpecialFunctionOps() {
  return {{"special_function(Tensor[] operands, str name)", Infer, Plan}};
}

}  // namespace frit::frontend
