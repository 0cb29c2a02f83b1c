// Rules for transforms, pooled regions, experts and special functions.

#include <cmath>
#include <numbers>

#include "frit/frontend/autodiff/rules.h"
#include "frit/frontend/host_ops/host_ops.h"
#include "frit/frontend/ops/fourier.h"
#include "frit/frontend/ops/support.h"

namespace frit::frontend {
namespace {

using aten::Special;
using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

Value RealFourier(const Op& op, Value g, int) {
  const int64_t axis = op.operand(0).rank() - 1;
  const Value whole = aten::Resized(g, axis, op.operand(0).dim(axis));
  return aten::PartOf(aten::Fourier(whole, axis, /*inverse=*/true), 0);
}

Value RoiAlign(const Op& op, Value g, int operand) {
  if (operand > 0 || op["takes_max"].boolean()) Unsupported(op.Describe(), " has no gradient");
  return Call(op.module(), kRoiAlignGradient,
              {g, op["boxes"], op["images"], op["size"], op["scale"], op["samples"], op["aligned"],
               op.operand(0).sizes()});
}

Value ExpertProduct(const Op& op, Value g, int operand) {
  if (operand == 1) return Call(op.module(), kExpertMatmulGradient, {g, op["x"], op["ends"]});
  return Call(op.module(), kExpertMatmul, {g, SwapAxes(op.operand(1), 1, 2), op["ends"]});
}

Value ExpertGradient(const Op& op, Value g, int operand) {
  return Call(op.module(), kExpertMatmul,
              {op.operand(1 - operand), operand == 0 ? g : SwapAxes(g, 1, 2), op["ends"]});
}

// In the last operand. Null for the functions that PyTorch gives no gradient.
Value SlopeOf(std::string_view name, Value first, Value x, Value y) {
  const auto sign = [&] { return aten::Aten("sign.default", {x}); };
  if (name == "polygamma") return Special(name, {first + 1, x});
  if (name == "erfinv") return Exp(y * y) / (2 * inv_sqrtpi);
  if (name == "ndtri") return Exp(y * y / 2) * (sqrt2 / inv_sqrtpi);
  if (name == "erfcx") return 2 * (x * y - inv_sqrtpi);
  if (name == "log_ndtr") return Exp(-(y + x * x / 2)) * (inv_sqrtpi / sqrt2);
  if (name == "bessel_i0") return Special("bessel_i1", {x});
  if (name == "bessel_i0e") return Special("bessel_i1e", {x}) - sign() * y;
  if (name == "bessel_i1") return Select(Equal(x, 0), 0.5, Special("bessel_i0", {x}) - y / x);
  if (name == "bessel_i1e")
    return Select(Equal(x, 0), 0.5, Special("bessel_i0e", {x}) - y * (sign() + 1 / x));
  if (name == "zeta") return -first * Special(name, {first + 1, x});
  if (name.starts_with("igamma"))
    return Exp((first - 1) * Log(x) - x - Unary(ScalarOp::kLgamma, first)) *
           (name == "igamma" ? 1 : -1);
  if (name != "gamma_quantile") return {};
  // It has no closed form, and f64 leaves a central difference ten digits.
  const Value step = x * 1e-5;
  return (Special(name, {first, x + step}) - Special(name, {first, x - step})) / (2 * step);
}

Value SpecialFunction(const Op& op, Value g, int operand) {
  const std::string& name = op["name"].string();
  const int last = op.num_operands() - 1;
  const Value slope = SlopeOf(name, op.operand(0), op.operand(last), op.result());
  if (slope && operand != last)
    Unsupported(op.Describe(), ": ", name, " has no gradient for its first operand");
  return slope ? g * slope : slope;
}

const bool kRegistered[] = {
    RegisterGradient(kFft,
                     [](const Op& op, Value g, int) {
                       return Call(op.module(), kFft, {g, !op["inverse"].boolean()});
                     }),
    RegisterGradient(kRealFft, RealFourier),
    RegisterGradient(kRoiAlign, RoiAlign),
    RegisterGradient(kExpertMatmul, ExpertProduct),
    RegisterGradient(kExpertMatmulGradient, ExpertGradient),
    RegisterGradient(kSpecialFunction, SpecialFunction),
};

}  // namespace
}  // namespace frit::frontend
