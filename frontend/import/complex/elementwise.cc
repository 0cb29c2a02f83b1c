// Arithmetic on complex numbers, and conversions between them and real ones.

#include <cmath>
#include <numbers>

#include "frit/frontend/import/complex/rules.h"

namespace frit::complex_ops {
namespace {

using aten::Aten;

struct Complex {
  Value x;
  Value y;
  // If so, y is zeros that need not be multiplied.
  bool is_real = false;
};

Value Sin(Value x) { return Unary(ScalarOp::kSin, x); }
Value Cos(Value x) { return Unary(ScalarOp::kCos, x); }
Complex Real(Value x) { return {x, ScalarLike(x, 0), true}; }
Complex Scaled(const Complex& z, const Operand& factor) { return {z.x * factor, z.y * factor}; }
Complex TimesI(const Complex& z) { return {-z.y, z.x}; }
Complex OverI(const Complex& z) { return {z.y, -z.x}; }
Complex Conjugate(Complex z) { return {z.x, -z.y}; }
Complex Polar(Value radius, Value angle) { return {radius * Cos(angle), radius * Sin(angle)}; }
Value IsZero(Complex z) { return Equal(z.x, 0) & Equal(z.y, 0); }
Value Angle(Complex z) { return Binary(ScalarOp::kAtan2, z.y, z.x); }

// Its gradient at zero is zero.
Value Radius(Complex z) {
  return Select(IsZero(z), 0, Aten("hypot.default", {Select(IsZero(z), 1, z.x), z.y}));
}

Complex Multiply(Complex z, Complex w) {
  if (z.is_real || w.is_real) return z.is_real ? Scaled(w, z.x) : Scaled(z, w.x);
  return {z.x * w.x - z.y * w.y, z.x * w.y + z.y * w.x};
}

// The divisor is scaled first, so that its square stays in range.
Complex Divide(Complex z, Complex w) {
  if (w.is_real) return {z.x / w.x, z.y / w.x};
  const Value scale = aten::Detached(Max(Abs(w.x), Abs(w.y)));
  const Complex unit{Select(Equal(scale, 0), 1, w.x / scale),
                     Select(Equal(scale, 0), 0, w.y / scale)};
  return Divide(Multiply(z, Conjugate(unit)), Real(scale * (unit.x * unit.x + unit.y * unit.y)));
}

Complex Reciprocal(Complex z) { return Divide(Real(ScalarLike(z.x, 1)), z); }
Complex Sign(Complex z) { return Divide(z, Real(Select(IsZero(z), aten::kInfinity, Radius(z)))); }
Complex Exponential(Complex z) { return Polar(Exp(z.x), z.y); }
Complex Logarithm(Complex z) { return {Log(Radius(z)), Angle(z)}; }

// The larger part of the root needs no subtraction, and the smaller follows from it.
Complex SquareRoot(Complex z) {
  const Value is_left = Less(z.x, 0);
  const Value larger = Sqrt(Select(is_left, -z.x, z.x) / 2 + Radius(z) / 2);
  const Value signed_larger = Select(is_left, Aten("copysign.Tensor", {larger, z.y}), larger);
  const Value smaller = Select(IsZero(z), 0, z.y / (2 * signed_larger));
  return {Select(is_left, smaller, larger), Select(is_left, signed_larger, smaller)};
}

Complex Sinh(Complex z) {
  return {Unary(ScalarOp::kSinh, z.x) * Cos(z.y), Unary(ScalarOp::kCosh, z.x) * Sin(z.y)};
}
Complex Cosh(Complex z) {
  return {Unary(ScalarOp::kCosh, z.x) * Cos(z.y), Unary(ScalarOp::kSinh, z.x) * Sin(z.y)};
}

// By the rule for a sum, in which nothing overflows. Near the real tangent's poles that needs f64.
Complex HyperbolicTangent(Complex z) {
  const Value real = Tanh(Cast(z.x, DType::kF64));
  const Value imaginary = Unary(ScalarOp::kTan, Cast(z.y, DType::kF64));
  const Complex wide = Divide({real, imaginary}, {ScalarLike(real, 1), real * imaginary});
  return {Cast(wide.x, z.x.dtype()), Cast(wide.y, z.x.dtype())};
}

Complex Sigmoid(Complex z) {
  const Complex half = Scaled(HyperbolicTangent(Scaled(z, 0.5)), 0.5);
  return {half.x + 0.5, half.y};
}

Complex AnyPower(Complex z, Complex w) {
  const Complex power = Exponential(Multiply(Logarithm({Select(IsZero(z), 1, z.x), z.y}), w));
  const Value at_zero = Pow(ScalarLike(w.x, 0), aten::Detached(w.x));
  return {Select(IsZero(z), at_zero, power.x), Select(IsZero(z), 0, power.y)};
}

Complex WholePower(Complex z, int64_t n) {
  if (n < 0) return Reciprocal(WholePower(z, -n));
  if (n == 1) return z;
  const Complex even = WholePower(Multiply(z, z), n / 2);
  return n % 2 == 0 ? even : Multiply(even, z);
}

// The first `count` arguments, in the dtype that they are computed in.
class Promoted {
 public:
  Promoted(const Call& call, size_t count) {
    Require(call.inputs.size() >= count, "it needs ", count, " arguments");
    Arguments reals;
    bool has_floats = false;
    for (size_t index = 0; index < count; ++index) {
      const Argument& real = reals.emplace_back(PartOf(call.inputs[index], kReal));
      has_floats |= real.Is<Value>() && IsFloat(real.value().dtype());
    }
    dtype_ = has_floats ? aten::ResultType(reals) : call.default_dtype;
    const auto widened = [&](const Argument& part) {
      return aten::AsTensor(call.module, part, aten::OpMath(dtype_));
    };
    for (size_t index = 0; index < count; ++index) {
      const Input& input = call.inputs[index];
      const Value x = widened(reals[index]);
      Require(static_cast<bool>(x), "'", input.name, "' is None");
      operands_.push_back(input.IsComplex() ? Complex{x, widened(PartOf(input, kImaginary))}
                                            : Real(x));
    }
  }

  const Complex& operator[](size_t index) const { return operands_[index]; }
  Results Give(const Complex& z) const {
    return FromPairs(aten::Pairs(Cast(z.x, dtype_), Cast(z.y, dtype_)));
  }
  Results Give(Value x) const { return FromReal(x.dtype() == DType::kBool ? x : Cast(x, dtype_)); }

 private:
  DType dtype_;
  std::vector<Complex> operands_;
};

template <auto kFormula>
Results OfOne(const Call& call) {
  const Promoted z(call, 1);
  return z.Give(kFormula(z[0]));
}

template <auto kFormula>
Results OfTwo(const Call& call) {
  if (!call["rounding_mode"].is_none()) Refuse();
  const Promoted z(call, 2);
  return z.Give(kFormula(z[0], z[1]));
}

template <Complex (*kFormula)(Complex, Complex)>
Results OfTwoReals(const Call& call) {
  Require(call.inputs.size() == 2, "it needs two arguments");
  const Value first = call.inputs[0].argument.value();
  const Value second = call.inputs[1].argument.value();
  Require(IsFloat(first.dtype()) && first.dtype() == second.dtype(),
          "it needs two tensors of one float dtype, not ", first, " and ", second);
  return OfTwo<kFormula>(call);
}

Results Power(const Call& call) {
  constexpr double kLargestWhole = 16;
  const Promoted z(call, 2);
  const Argument& exponent = call.inputs[1].argument;
  const double n = exponent.Is<Scalar>() ? exponent.real() : 0;
  if (n == 0.5) return z.Give(SquareRoot(z[0]));
  const bool is_whole = n != 0 && n == std::trunc(n) && std::abs(n) <= kLargestWhole;
  return z.Give(is_whole ? WholePower(z[0], static_cast<int64_t>(n)) : AnyPower(z[0], z[1]));
}

Results VectorNorm(const Call& call) {
  // Other orders may ask for singular values.
  const bool is_of_vectors = call.symbol() != "linalg_norm" || call["ord"].is_none();
  if (!is_of_vectors) Refuse();
  Arguments arguments;
  for (const Input& input : call.inputs) arguments.push_back(input.argument);
  arguments[0] = OfOne<Radius>(call)[0].value;
  return FromReal(CreateLike(call, arguments).result());
}

Value PairsOf(const Call& call) {
  Require(call.inputs[0].IsComplex(), "it needs a complex tensor");
  return call.inputs[0].argument.value();
}

template <Part kPart>
Results OnePart(const Call& call) {
  return FromReal(PartOf(PairsOf(call), kPart));
}

// With no promotion, since a view is also taken of its storage's positions.
Results Conjugated(const Call& call) {
  if (const Argument& z = call.inputs[0].argument; z.Is<Floats>())
    return FromPairs(Constant(
        call.module, Tensor::FromDoubles({DType::kF64, {2}}, {z.floats()[0], -z.floats()[1]})));
  return FromPairs(aten::Pairs(PartOf(PairsOf(call), kReal), -PartOf(PairsOf(call), kImaginary)));
}

Results AsComplex(const Call& call) {
  const Value x = call.inputs[0].argument.value();
  Require(x && x.rank() > 0 && x.dim(-1) == 2, "it needs a last axis of two");
  return FromPairs(Identity(x));
}

// A name for each formula that is a template's argument.
Complex Square(Complex z) { return Multiply(z, z); }
Complex Silu(Complex z) { return Multiply(z, Sigmoid(z)); }
Complex InverseRoot(Complex z) { return Reciprocal(SquareRoot(z)); }
Complex Log2(Complex z) { return Scaled(Logarithm(z), std::numbers::log2e); }
Complex Log10(Complex z) { return Scaled(Logarithm(z), std::numbers::log10e); }
Complex Sine(Complex z) { return OverI(Sinh(TimesI(z))); }
Complex Cosine(Complex z) { return Cosh(TimesI(z)); }
Complex Tangent(Complex z) { return OverI(HyperbolicTangent(TimesI(z))); }
Complex FromParts(Complex x, Complex y) { return {x.x, y.x}; }
Complex FromPolar(Complex radius, Complex angle) { return Polar(radius.x, angle.x); }
Value AreEqual(Complex z, Complex w) { return Equal(z.x, w.x) & Equal(z.y, w.y); }
Value Differ(Complex z, Complex w) { return ~AreEqual(z, w); }
Value IsNan(Complex z) { return Differ(z, z); }
Value IsInfinite(Complex z) {
  return Equal(Abs(z.x), aten::kInfinity) | Equal(Abs(z.y), aten::kInfinity);
}
Value IsFinite(Complex z) { return ~(IsNan(z) | IsInfinite(z)); }
Value IsReal(Complex z) { return Equal(z.y, 0); }

}  // namespace

Rules ElementwiseRules() {
  return {{"mul", OfTwo<Multiply>},
          {"div", OfTwo<Divide>},
          {"pow", Power},
          {"eq", OfTwo<AreEqual>},
          {"ne", OfTwo<Differ>},
          {"abs", OfOne<Radius>},
          {"angle", OfOne<Angle>},
          {"sgn", OfOne<Sign>},
          {"square", OfOne<Square>},
          {"reciprocal", OfOne<Reciprocal>},
          {"sqrt", OfOne<SquareRoot>},
          {"rsqrt", OfOne<InverseRoot>},
          {"exp", OfOne<Exponential>},
          {"log", OfOne<Logarithm>},
          {"log2", OfOne<Log2>},
          {"log10", OfOne<Log10>},
          {"sin", OfOne<Sine>},
          {"cos", OfOne<Cosine>},
          {"tan", OfOne<Tangent>},
          {"sinh", OfOne<Sinh>},
          {"cosh", OfOne<Cosh>},
          {"tanh", OfOne<HyperbolicTangent>},
          {"sigmoid", OfOne<Sigmoid>},
          {"silu", OfOne<Silu>},
          {"isnan", OfOne<IsNan>},
          {"isinf", OfOne<IsInfinite>},
          {"isfinite", OfOne<IsFinite>},
          {"isreal", OfOne<IsReal>},
          {"linalg_norm linalg_vector_norm norm", VectorNorm},
          {"real", OnePart<kReal>},
          {"_conj _conj_physical conj conj_physical", Conjugated}};
}

Rules ConversionRules() {
  return {{"complex", OfTwoReals<FromParts>},
          {"polar", OfTwoReals<FromPolar>},
          {"imag", OnePart<kImaginary>},
          {"view_as_complex view_as_complex_copy", AsComplex},
          {"view_as_real view_as_real_copy",
           [](const Call& call) { return FromReal(Identity(PairsOf(call))); }}};
}

}  // namespace frit::complex_ops
