#include "frit/frontend/import/pt2/number.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "frit/frontend/import/pt2/arithmetic.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/ir/sizes/internals.h"

namespace frit::pt2 {
namespace {

// A double holds every integer up to this.
constexpr int64_t kLargestExactInteger = int64_t{1} << 53;
// The largest numerator or denominator of a float constant that is followed exactly.
constexpr int64_t kMaxFactor = 1 << 16;
constexpr int64_t kMaxExponent = 4;
// A formula is walked as a tree, so this bounds both the time and the depth of a walk.
constexpr int kMaxFormulaSize = 1000;

template <typename Mapped, size_t kCount>
std::optional<Mapped> Lookup(const std::pair<std::string_view, Mapped> (&table)[kCount],
                             std::string_view function) {
  for (const auto& [name, mapped] : table) {
    if (name == function) return mapped;
  }
  return std::nullopt;
}

constexpr std::pair<std::string_view, ScalarOp> kComparisons[] = {
    {"==", ScalarOp::kEqual},  {"!=", ScalarOp::kNotEqual},  {"<", ScalarOp::kLess},
    {">", ScalarOp::kGreater}, {"<=", ScalarOp::kLessEqual}, {">=", ScalarOp::kGreaterEqual}};
constexpr std::pair<std::string_view, ScalarOp> kConnectives[] = {
    {"and", ScalarOp::kAnd}, {"&", ScalarOp::kAnd}, {"or", ScalarOp::kOr}, {"|", ScalarOp::kOr}};
constexpr std::pair<std::string_view, ScalarOp> kBinaryOnFloats[] = {
    {"+", ScalarOp::kAdd},    {"-", ScalarOp::kSubtract}, {"*", ScalarOp::kMultiply},
    {"/", ScalarOp::kDivide}, {"**", ScalarOp::kPow},     {"Max", ScalarOp::kMax},
    {"Min", ScalarOp::kMin}};
constexpr std::pair<std::string_view, ScalarOp> kUnaryOnFloats[] = {
    {"neg", ScalarOp::kNegate}, {"Abs", ScalarOp::kAbs}, {"OpaqueUnaryFn_sqrt", ScalarOp::kSqrt}};

bool Compare(ScalarOp comparison, const Size& a, const Size& b) {
  if (comparison == ScalarOp::kEqual) return EqualWithoutPinning(a, b);
  if (comparison == ScalarOp::kNotEqual) return !EqualWithoutPinning(a, b);
  if (comparison == ScalarOp::kLess) return a < b;
  if (comparison == ScalarOp::kGreater) return a > b;
  return comparison == ScalarOp::kLessEqual ? a <= b : a >= b;
}

bool IsBool(const Number& number) { return number.hint().dtype() == DType::kBool; }

bool IsPowerOfTwo(const Size& size) {
  return size.is_static() && size.hint() > 0 && (size.hint() & (size.hint() - 1)) == 0;
}

bool FitsDouble(const Size& size) {
  return size <= kLargestExactInteger && size >= -kLargestExactInteger;
}

// Whether the product of the hints is small enough to take without an overflow.
bool CanMultiply(const Size& a, const Size& b) {
  return std::abs(static_cast<double>(a.hint()) * static_cast<double>(b.hint())) < 0x1p60;
}

std::optional<Size> ApplyToInts(std::string_view function, const Size& a, const Size& b) {
  if (function == "+") return a + b;
  if (function == "-") return a - b;
  if (function == "*") return a * b;
  if (function == "//") return a / b;
  // Export often records that a size is no multiple of a larger one.
  if (function == "%") return KnownAtMost(0, a) && KnownAtMost(a + 1, b) ? a : a % b;
  if (function == "Max") return Max(a, b);
  if (function == "Min") return Min(a, b);
  if (!b.is_static() || b.hint() < 0) return std::nullopt;
  if (function == "<<" && b.hint() < 48) return a * (int64_t{1} << b.hint());
  if (function == ">>" && b.hint() < 48) return a / (int64_t{1} << b.hint());
  if (function != "**" || b.hint() > kMaxExponent) return std::nullopt;
  return NumElements(Sizes(b.hint(), a));
}

}  // namespace

struct Number::Formula {
  std::string function;
  Numbers arguments;
  int size = 1;
};

// A number is the double nearest to its fraction. The denominator is positive, and a double holds
// both parts, so no rounding carries the number onto an integer or past one.
struct Number::Fraction {
  Size numerator;
  Size denominator = 1;

  bool is_exact() const { return IsPowerOfTwo(denominator); }
};

Number Number::Apply(std::string_view function, const Numbers& arguments) {
  std::vector<Scalar> hints(arguments.size());
  std::ranges::transform(arguments, hints.begin(), &Number::hint);
  Number result = ApplyFunction(function, hints);
  if (std::ranges::all_of(arguments, &Number::is_static)) return result;

  function = CanonicalFunctionName(function);
  if (function == "Where") return arguments[arguments[0].Decide() ? 1 : 2];
  for (size_t index = 1; function == "Piecewise"; index += 2) {
    if (arguments[index].Decide()) return arguments[index - 1];
  }
  if (arguments.size() > 2) {
    return Apply(function,
                 {Apply(function, {arguments.begin(), arguments.end() - 1}), arguments.back()});
  }
  if (function == "Integer") return arguments[0];
  if ((function == "and" || function == "or") && !std::ranges::all_of(arguments, IsBool)) {
    return arguments[arguments[0].Decide() == (function == "and") ? 1 : 0];
  }
  int size = 1;
  for (const Number& argument : arguments) size += argument.formula_ ? argument.formula_->size : 1;
  // These give one of their arguments, whose kind must not depend on the sizes.
  const bool mixes_kinds =
      (function == "Max" || function == "Min") && hints[0].dtype() != hints[1].dtype();
  if (result.is_int() && !mixes_kinds) {
    if (const std::optional<Size> symbolic = ApplyToSizes(function, arguments)) return *symbolic;
  } else if (!mixes_kinds && size <= kMaxFormulaSize) {
    // Python raises an error for a divisor of zero, and an int to a power may be of either kind.
    if (function == "/" && arguments[1].is_int()) arguments[1].Decide();
    if (function == "**" && arguments[0].is_int() && arguments[1].is_int()) arguments[1].Pin();
    result.formula_ = std::make_shared<const Formula>(std::string(function), arguments, size);
    return result;
  }
  for (const Number& argument : arguments) argument.Pin();
  return result;
}

std::optional<Size> Number::ApplyToSizes(std::string_view function, const Numbers& arguments) {
  if (arguments.size() == 2) {
    return ApplyToInts(function, arguments[0].AsSize(), arguments[1].AsSize());
  }
  const bool is_float = arguments[0].hint_.is_float();
  const std::optional<Fraction> fraction =
      is_float ? arguments[0].AsFraction() : Fraction{arguments[0].AsSize()};
  if (!fraction) return std::nullopt;
  const auto& [numerator, denominator] = *fraction;
  if (function == "neg") return -numerator;
  if (function == "Abs") return Max(numerator, -numerator);
  if (Same(denominator, 1)) return numerator;
  if (function == "FloorToInt") return numerator / denominator;
  if (function == "CeilToInt") return CeilDiv(numerator, denominator);
  if (function == "TruncToInt") {
    return numerator >= 0 ? numerator / denominator : CeilDiv(numerator, denominator);
  }
  if (function != "RoundToInt" || !fraction->is_exact()) return std::nullopt;
  // A tie goes to the even neighbour.
  return (numerator + denominator / 2 - 1 + numerator / denominator % 2) / denominator;
}

std::optional<Number::Fraction> Number::AsFraction() const {
  const auto checked = [](Size numerator, Size denominator) -> std::optional<Fraction> {
    if (!FitsDouble(numerator) || !FitsDouble(denominator)) return std::nullopt;
    if (denominator < 0) return Fraction{-numerator, -denominator};
    return Fraction{numerator, denominator};
  };
  if (!hint_.is_float()) return checked(AsSize(), 1);
  if (is_static()) {
    for (int64_t denominator = 1; denominator <= kMaxFactor; denominator *= 2) {
      const double numerator = hint_.AsDouble() * static_cast<double>(denominator);
      if (numerator == std::trunc(numerator) && std::abs(numerator) <= kMaxFactor) {
        return Fraction{static_cast<int64_t>(numerator), denominator};
      }
    }
    return std::nullopt;
  }
  const auto& [function, arguments, size] = *formula_;
  const std::optional<Fraction> a = arguments[0].AsFraction();
  if (!a || function == "ToFloat") return a;
  if (function == "neg") return Fraction{-a->numerator, a->denominator};
  const std::optional<Fraction> b =
      arguments.size() == 2 ? arguments[1].AsFraction() : std::nullopt;
  if (!b || !a->is_exact() || !b->is_exact()) return std::nullopt;
  for (const Size& left : {a->numerator, a->denominator}) {
    if (!CanMultiply(left, b->numerator) || !CanMultiply(left, b->denominator)) return std::nullopt;
  }
  const Size denominator = a->denominator * b->denominator;
  if (function == "*") return checked(a->numerator * b->numerator, denominator);
  const Size left = a->numerator * b->denominator;
  const Size right = b->numerator * a->denominator;
  if (function == "+") return checked(left + right, denominator);
  if (function == "-") return checked(left - right, denominator);
  if ((function != "/" && function != "//") || right == 0) return std::nullopt;
  return function == "/" ? checked(left, right) : checked(left / right, 1);
}

std::optional<std::pair<Size, Size>> Number::ComparedSizes() const {
  const Numbers& sides = formula_->arguments;
  if (!sides[0].hint_.is_float() && !sides[1].hint_.is_float()) {
    return std::pair(sides[0].AsSize(), sides[1].AsSize());
  }
  const std::optional<Fraction> a = sides[0].AsFraction();
  const std::optional<Fraction> b = a ? sides[1].AsFraction() : std::nullopt;
  if (!a || !b || !CanMultiply(a->numerator, b->denominator) ||
      !CanMultiply(b->numerator, a->denominator)) {
    return std::nullopt;
  }
  const bool has_integer = Same(a->denominator, 1) || Same(b->denominator, 1);
  if (!has_integer && !(a->is_exact() && b->is_exact())) return std::nullopt;
  return std::pair(a->numerator * b->denominator, b->numerator * a->denominator);
}

bool Number::is_static() const {
  return formula_ ? std::ranges::all_of(formula_->arguments, &Number::is_static)
                  : size_.is_static();
}

bool Number::Decide() const {
  if (is_static()) return hint_.AsDouble() != 0;
  if (!IsBool(*this)) return Apply("!=", {*this, Size(0)}).Decide();
  const auto& [function, arguments, size] = *formula_;
  if (function == "Not") return !arguments[0].Decide();
  if (const std::optional<ScalarOp> connective = Lookup(kConnectives, function)) {
    // One argument may settle it, and the other then needs no guard.
    const bool settles = connective == ScalarOp::kOr;
    for (const Number& argument : arguments) {
      if ((argument.hint_.AsInt() != 0) == settles) return argument.Decide();
    }
  } else if (const std::optional<ScalarOp> comparison = Lookup(kComparisons, function)) {
    if (const auto sides = ComparedSizes())
      return Compare(*comparison, sides->first, sides->second);
  }
  for (const Number& argument : arguments) argument.Pin();
  return hint_.AsInt() != 0;
}

Scalar Number::Pin() const {
  if (!formula_) {
    size_.Pin();
  } else if (IsBool(*this)) {
    Decide();
  } else {
    for (const Number& argument : formula_->arguments) argument.Pin();
  }
  return hint_;
}

Size Number::AsSize() const { return is_int() ? size_ : Pin().AsInt(); }

Argument Number::AsArgument() const {
  return is_int() && !is_static() ? Argument(size_) : Argument(Pin());
}

Value Number::AsValue(Module& module) const {
  if (is_int()) return SizeValue(module, size_);
  if (!is_static()) {
    const Numbers& arguments = formula_->arguments;
    const std::string& function = formula_->function;
    const auto has = [&](DType kind) {
      return std::ranges::any_of(arguments,
                                 [&](const Number& x) { return x.hint_.dtype() == kind; });
    };
    const auto operand = [&](size_t index, DType dtype) {
      return Cast(arguments[index].AsValue(module), dtype);
    };
    const auto binary = [&](ScalarOp op, DType dtype) {
      const Value first = operand(0, dtype);
      return Binary(op, first, operand(1, dtype));
    };
    if (function == "Not") return ~operand(0, DType::kBool);
    if (function == "ToFloat") return operand(0, DType::kF64);
    if (const auto op = Lookup(kConnectives, function)) return binary(*op, DType::kBool);
    if (const auto op = Lookup(kComparisons, function)) {
      return binary(*op, has(DType::kF64) ? DType::kF64 : DType::kI64);
    }
    if (hint_.is_float()) {
      if (const auto op = Lookup(kBinaryOnFloats, function)) return binary(*op, DType::kF64);
      if (const auto op = Lookup(kUnaryOnFloats, function)) {
        return Unary(*op, operand(0, DType::kF64));
      }
    }
  }
  return Fill(module, {}, Pin(), hint_.dtype());
}

bool EqualWithoutPinning(const Size& a, const Size& b) {
  if (Same(a, b)) return true;
  if (a.hint() != b.hint()) return a == b;
  // An equality teaches more. But one that cannot be solved for a term pins several, each with a
  // guard.
  const Symbols& symbols = a.symbols() != nullptr ? *a.symbols() : *b.symbols();
  const std::shared_ptr<Symbols> trial = SymbolsInternals::Clone(symbols, symbols.hints());
  const bool is_solved =
      SymbolsInternals::Counterpart(*trial, a) == SymbolsInternals::Counterpart(*trial, b) &&
      trial->guards().size() <= symbols.guards().size() + 1;
  return is_solved ? a == b : a <= b && a >= b;
}

}  // namespace frit::pt2
