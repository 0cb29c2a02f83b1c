// Special functions, and elementwise functions that look at a number's bits.

#include <cmath>
#include <numbers>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "frit/frontend/host_ops/host_ops.h"
#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

using std::numbers::pi;

// The special function that the op is named after.
std::string FunctionOf(const Op& op) {
  std::string name = op.def().name().substr(std::string_view("aten.").size());
  name = absl::StrReplaceAll(name.substr(0, name.find('.')), {{"special_", ""},
                                                              {"modified_", ""},
                                                              {"scaled_", ""},
                                                              {"shifted_", ""},
                                                              {"_polynomial", ""}});
  if (name.starts_with("i0") || name.starts_with("i1")) return "bessel_" + name;
  if (name == "laguerre_l" || name == "legendre_p") return name.substr(0, name.size() - 2);
  return absl::StrContains(op.def().name(), "scaled_") ? name + "e" : name;
}

Value OfOne(Value x, const Op& op) { return Special(FunctionOf(op), {x}); }
Value OfTwo(Value x, Value y, const Op& op) { return Special(FunctionOf(op), {x, y}); }

Value ShiftedPolynomial(Value x, Value degree, const Op& op) {
  return OfTwo(Cast(x, DType::kF64) * 2 - 1, degree, op);
}

Value Polygamma(const Op& op) {
  const Value x = op["self"].value();
  Require(op["n"].integer() >= 0, "'n' must not be negative");
  return Cast(Special("polygamma", {SizeValue(op.module(), op["n"].integer()), x}),
              FloatType(x.dtype()));
}

Value MultivariateLogGamma(Value x, const Op& op) {
  const int64_t p = op["p"].integer();
  Require(p >= 1, "'p' must be at least 1");
  const Value halves = Cast(Arange(op.module(), p), x.dtype()) * 0.5;
  return Sum(Unary(ScalarOp::kLgamma, Unsqueeze(x, x.rank()) - halves), {x.rank()}) +
         static_cast<double>(p) * static_cast<double>(p - 1) * std::log(pi) / 4;
}

Value Entropy(Value x) { return Select(Less(x, 0), -kInfinity, -XLogY(x, x)); }

Value SphericalBessel(Value x) {
  return Select(Equal(x, 0), 1, Select(Equal(Abs(x), kInfinity), 0, Unary(ScalarOp::kSin, x) / x));
}

// In two steps, since the power itself may be out of range.
Value TimesPowerOfTwo(Value x, Value exponent) {
  const Value half = Floor(exponent * 0.5);
  return x * Pow(2, half) * Pow(2, exponent - half);
}

Values Frexp(const Op& op) {
  const Value x = RequireFloat(op["self"].value());
  if (x.dtype() != DType::kF64) {
    // f64 tells a power of two from the next narrower float, with room for the logarithm's error.
    const Value wide = Cast(x, DType::kF64);
    const Value log = Log(Abs(Detached(wide))) * std::numbers::log2e;
    const Value exponent = Select(Less(Abs(log), kInfinity), Floor(log + 1e-10) + 1, 0);
    return {Cast(wide * Pow(2, -exponent), x.dtype()), Cast(exponent, DType::kI32)};
  }
  const Value exponent = Special("binary_exponent", {Detached(x)});
  return {TimesPowerOfTwo(x, -exponent), Cast(exponent, DType::kI32)};
}

// Neighbouring floats of one sign have neighbouring bits.
Value NextAfter(Value x, Value toward) {
  const int64_t width = ByteWidth(RequireFloat(x).dtype());
  const DType integer = width == 2 ? DType::kI16 : width == 4 ? DType::kI32 : DType::kI64;
  const auto read_as = [](Value value, DType dtype) {
    return Call(value.module(), frontend::kBitcast, {value, dtype});
  };
  const Value bits = read_as(x, integer);
  const Value moved = Select(Equal(Less(x, toward), Greater(x, 0)), bits + 1, bits - 1);
  const Value least = Select(Less(toward, 0), ScalarLike(bits, Scalar::Lowest(integer)) + 1, 1);
  const Value next = read_as(Select(Equal(x, 0), least, moved), x.dtype());
  return Select(IsNan(x), x, Select(IsNan(toward) | Equal(x, toward), toward, next));
}

Value Gcd(Value x, Value y) {
  Require(IsInteger(x.dtype()), "is not defined on ", x.dtype());
  const Sizes shape = BroadcastShapes(x.sizes(), y.sizes());
  const auto wide = [&](Value z) { return BroadcastTo(Cast(z, DType::kI64), shape); };
  return Cast(Call(x.module(), frontend::kGcd, {wide(x), wide(y)}), x.dtype());
}

Value FloatPower(const Op& op) {
  const Value base = AsTensor(op.module(), op["self"], DType::kF64);
  if (!op["exponent"].Is<Value>()) return Aten("pow.Tensor_Scalar", {base, op["exponent"]});
  return Pow(base, Cast(op["exponent"].value(), DType::kF64));
}

Value LogAddExp2(Value x, Value y) {
  const auto natural = [](Value z) { return Cast(z, DType::kF64) * std::numbers::ln2; };
  return Aten("logaddexp.default", {natural(x), natural(y)}) / std::numbers::ln2;
}

template <int kSign>
Value IsInfinity(Value x) {
  return IsFloat(x.dtype()) ? Equal(x, kSign * kInfinity)
                            : Fill(x.module(), x.sizes(), false, DType::kBool);
}

void Floating(std::string_view signature, const Formula& formula) {
  Pointwise(signature, kFloating, formula, kPrefersF32);
}

const bool kRegistered = [] {
  for (std::string_view name :
       {"erfinv", "i0", "special_i0e", "special_i1", "special_i1e", "special_erfcx",
        "special_log_ndtr", "special_ndtri", "special_bessel_j0", "special_bessel_j1",
        "special_bessel_y0", "special_bessel_y1", "special_modified_bessel_i0",
        "special_modified_bessel_i1", "special_modified_bessel_k0", "special_modified_bessel_k1"}) {
    Floating(name, OfOne);
  }
  Floating(
      "special_scaled_modified_bessel_k0.default|special_scaled_modified_bessel_k1.default(Tensor "
      "x)",
      OfOne);
  Floating("igamma.default|igammac.default(Tensor self, Tensor other)", OfTwo);
  Floating(
      "special_zeta.default|special_zeta.self_scalar|special_zeta.other_scalar(Operand self, "
      "Operand other)",
      OfTwo);
  const auto define_polynomial = [](std::string_view symbol, const Formula& formula) {
    Floating(absl::StrCat("special_", symbol, ".default|special_", symbol, ".x_scalar|special_",
                          symbol, ".n_scalar(Operand x, Operand n)"),
             formula);
  };
  for (std::string_view kind : {"t", "u", "v", "w"}) {
    define_polynomial(absl::StrCat("chebyshev_polynomial_", kind), OfTwo);
    define_polynomial(absl::StrCat("shifted_chebyshev_polynomial_", kind), ShiftedPolynomial);
  }
  for (std::string_view symbol : {"hermite_polynomial_h", "hermite_polynomial_he",
                                  "laguerre_polynomial_l", "legendre_polynomial_p"}) {
    define_polynomial(symbol, OfTwo);
  }
  Floating("digamma", [](Value x) { return Special("polygamma", {ScalarLike(x, 0), x}); });
  Define("polygamma.default(int n, Tensor self)", Polygamma, kElementwise | kPrefersF32);
  Floating("mvlgamma.default(Tensor self, int p)", MultivariateLogGamma);
  Floating("special_entr", Entropy);
  Floating("special_ndtr",
           [](Value x) { return 0.5 * Unary(ScalarOp::kErfc, x * -std::sqrt(0.5)); });
  Floating("special_spherical_bessel_j0.default(Tensor x)", SphericalBessel);
  Floating(
      "special_xlog1py.default|special_xlog1py.self_scalar|special_xlog1py.other_scalar(Operand "
      "self, Operand other)",
      [](Value x, Value y) { return Select(Equal(x, 0) & ~IsNan(y), 0, x * Log1p(y)); });
  Floating("logaddexp2.default(Tensor self, Tensor other)", LogAddExp2);
  Floating("deg2rad", [](Value x) { return x * (pi / 180); });
  Floating("rad2deg", [](Value x) { return x * (180 / pi); });
  Floating("angle",
           [](Value x) { return Select(IsNan(x), Detached(x), Cast(Less(x, 0), x.dtype()) * pi); });
  Floating("ldexp.Tensor(Tensor self, Tensor other)", [](Value x, Value exponent) {
    return Cast(x, DType::kF64) * Pow(2, Cast(exponent, DType::kF64));
  });
  Define(
      "float_power.Tensor_Tensor|float_power.Tensor_Scalar|float_power.Scalar(Operand self, "
      "Operand exponent)",
      FloatPower, kElementwise);
  Define("frexp.Tensor(Tensor self)", Frexp);

  Pointwise("nextafter.default(Tensor self, Tensor other)", kExact, NextAfter);
  Pointwise("gcd.default(Tensor self, Tensor other)", kExact, Gcd);
  Pointwise("lcm.default(Tensor self, Tensor other)", kExact,
            [](Value x, Value y) { return Abs(x / Gcd(x, y) * y); });
  Pointwise("heaviside.default(Tensor self, Tensor values)", kExact, [](Value x, Value y) {
    return Select(Equal(x, 0), y, Cast(Greater(x, 0), x.dtype()));
  });
  Pointwise("isposinf", kExact, IsInfinity<1>);
  Pointwise("isneginf", kExact, IsInfinity<-1>);
  Pointwise("isreal", kExact,
            [](Value x) { return Fill(x.module(), x.sizes(), true, DType::kBool); });
  return true;
}();

}  // namespace
}  // namespace frit::aten
