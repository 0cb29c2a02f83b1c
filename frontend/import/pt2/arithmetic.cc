#include "frit/frontend/import/pt2/arithmetic.h"

#include <algorithm>
#include <cmath>

#include "frit/ir/error.h"

namespace frit::pt2 {
namespace {

using Scalars = std::vector<Scalar>;
using Wide = __int128;

bool IsTrue(Scalar x) { return x.AsDouble() != 0; }

Scalar Narrowed(Wide value) {
  Require(value == static_cast<int64_t>(value), "an integer overflows 64 bits");
  return static_cast<int64_t>(value);
}

Scalar Truncated(double value) {
  Require(std::abs(value) < 0x1p63, "an integer overflows 64 bits");
  return static_cast<int64_t>(value);
}

// Computes in floats if either is one, and else exactly.
template <typename Function>
Scalar Arithmetic(Scalar a, Scalar b, Function function) {
  if (a.is_float() || b.is_float()) return function(a.AsDouble(), b.AsDouble());
  return Narrowed(function(Wide{a.AsInt()}, Wide{b.AsInt()}));
}

Scalar Add(Scalar a, Scalar b) { return Arithmetic(a, b, std::plus()); }
Scalar Subtract(Scalar a, Scalar b) { return Arithmetic(a, b, std::minus()); }
Scalar Multiply(Scalar a, Scalar b) { return Arithmetic(a, b, std::multiplies()); }
bool Less(Scalar a, Scalar b) { return IsTrue(Arithmetic(a, b, std::less())); }
bool Equal(Scalar a, Scalar b) { return IsTrue(Arithmetic(a, b, std::equal_to())); }

Scalar Divide(Scalar a, Scalar b) {
  Require(IsTrue(b), "division by zero");
  return a.AsDouble() / b.AsDouble();
}

Scalar FloorDivide(Scalar a, Scalar b) {
  const double quotient = Divide(a, b).AsDouble();
  if (a.is_float() || b.is_float()) return std::floor(quotient);
  const Wide x = a.AsInt();
  const Wide y = b.AsInt();
  return Narrowed(x / y - (x % y != 0 && quotient < 0));
}

Scalar Modulo(Scalar a, Scalar b) { return Subtract(a, Multiply(FloorDivide(a, b), b)); }

Scalar Power(Scalar base, Scalar exponent) {
  if (base.is_float() || exponent.is_float() || exponent.AsInt() < 0) {
    return std::pow(base.AsDouble(), exponent.AsDouble());
  }
  Scalar result = 1;
  for (int64_t rest = exponent.AsInt(); rest > 0; rest /= 2) {
    if (rest % 2 == 1) result = Multiply(result, base);
    if (rest > 1) base = Multiply(base, base);
  }
  return result;
}

// Two bools give a bool.
Scalar Bitwise(int64_t bits, Scalar a, Scalar b) {
  return Scalar(bits).CastTo(a.dtype() == b.dtype() ? a.dtype() : DType::kI64);
}

Scalar Rounded(Scalar x, double (*round)(double)) {
  return x.is_float() ? Truncated(round(x.AsDouble())) : Scalar(x.AsInt());
}

template <typename Function>
struct Named {
  // The first is the canonical one.
  std::vector<std::string_view> names;
  Function* function;
};

template <typename Function>
const Named<Function>* Find(const std::vector<Named<Function>>& table, std::string_view name) {
  for (const Named<Function>& entry : table) {
    if (std::ranges::count(entry.names, name) > 0) return &entry;
  }
  return nullptr;
}

const auto* FindUnary(std::string_view name) {
  using S = Scalar;
  static const auto* table = new std::vector<Named<S(S)>>{
      {{"Integer", "Identity", "pos"}, [](S x) { return x; }},
      {{"neg"}, [](S x) { return Multiply(x, -1); }},
      {{"Abs", "abs"}, [](S x) { return Less(x, 0) ? Multiply(x, -1) : x; }},
      {{"Not", "not", "sym_not"}, [](S x) { return S(!IsTrue(x)); }},
      {{"ToFloat", "float", "sym_float"}, [](S x) { return S(x.AsDouble()); }},
      {{"TruncToFloat"}, [](S x) { return S(std::trunc(x.AsDouble())); }},
      {{"TruncToInt", "trunc", "int", "sym_int"}, [](S x) { return Rounded(x, std::trunc); }},
      {{"FloorToInt", "floor"}, [](S x) { return Rounded(x, std::floor); }},
      {{"CeilToInt", "ceiling", "ceil"}, [](S x) { return Rounded(x, std::ceil); }},
      {{"RoundToInt", "round"}, [](S x) { return Rounded(x, std::nearbyint); }},
      {{"OpaqueUnaryFn_sqrt", "sqrt", "_sym_sqrt"}, [](S x) { return S(std::sqrt(x.AsDouble())); }},
      {{"OpaqueUnaryFn_log2", "log2"}, [](S x) { return S(std::log2(x.AsDouble())); }},
  };
  return Find(*table, name);
}

// More than two arguments fold from the left.
const auto* FindBinary(std::string_view name) {
  using S = Scalar;
  static const auto* table = new std::vector<Named<S(S, S)>>{
      {{"+", "Add", "add"}, Add},
      {{"-", "sub"}, Subtract},
      {{"*", "Mul", "mul"}, Multiply},
      {{"/", "Rational", "IntTrueDiv", "FloatTrueDiv", "truediv"}, Divide},
      {{"//", "FloorDiv", "CleanDiv", "floordiv"}, FloorDivide},
      {{"%", "Mod", "PythonMod", "mod"}, Modulo},
      {{"**", "Pow", "FloatPow", "PowByNatural", "pow"}, Power},
      {{"<<", "lshift"}, [](S a, S b) { return Multiply(a, Power(2, b)); }},
      {{">>", "rshift"}, [](S a, S b) { return FloorDivide(a, Power(2, b)); }},
      {{"Max", "max", "sym_max"}, [](S a, S b) { return Less(a, b) ? b : a; }},
      {{"Min", "min", "sym_min"}, [](S a, S b) { return Less(b, a) ? b : a; }},
      {{"==", "Equality", "Eq", "eq"}, [](S a, S b) { return S(Equal(a, b)); }},
      {{"!=", "Unequality", "Ne", "ne"}, [](S a, S b) { return S(!Equal(a, b)); }},
      {{"<", "StrictLessThan", "lt"}, [](S a, S b) { return S(Less(a, b)); }},
      {{">", "StrictGreaterThan", "gt"}, [](S a, S b) { return S(Less(b, a)); }},
      {{"<=", "LessThan", "le"}, [](S a, S b) { return S(Less(a, b) || Equal(a, b)); }},
      {{">=", "GreaterThan", "ge"}, [](S a, S b) { return S(Less(b, a) || Equal(a, b)); }},
      {{"and", "And"}, [](S a, S b) { return IsTrue(a) ? b : a; }},
      {{"or", "Or"}, [](S a, S b) { return IsTrue(a) ? a : b; }},
      {{"&", "BitwiseFn_bitwise_and", "and_"},
       [](S a, S b) { return Bitwise(a.AsInt() & b.AsInt(), a, b); }},
      {{"|", "BitwiseFn_bitwise_or", "or_"},
       [](S a, S b) { return Bitwise(a.AsInt() | b.AsInt(), a, b); }},
  };
  return Find(*table, name);
}

}  // namespace

std::string_view CanonicalFunctionName(std::string_view function) {
  function = function.substr(function.rfind('.') + 1);
  if (const auto* unary = FindUnary(function)) return unary->names[0];
  if (const auto* binary = FindBinary(function)) return binary->names[0];
  return function == "sym_ite" ? "Where" : function;
}

Scalar ApplyFunction(std::string_view function, const Scalars& arguments) {
  function = CanonicalFunctionName(function);
  const size_t count = arguments.size();
  if (const auto* unary = FindUnary(function); unary && count == 1)
    return unary->function(arguments[0]);
  if (const auto* binary = FindBinary(function); binary && count >= 2) {
    Scalar result = arguments[0];
    for (size_t index = 1; index < count; ++index)
      result = binary->function(result, arguments[index]);
    return result;
  }
  if (function == "Where" && count == 3) {
    return arguments[IsTrue(arguments[0]) ? 1 : 2];
  }
  for (size_t index = 1; function == "Piecewise" && index < count; index += 2) {
    if (IsTrue(arguments[index])) return arguments[index - 1];
  }
  Unsupported("the function ", function, " of ", count, " numbers is not supported");
}

}  // namespace frit::pt2
