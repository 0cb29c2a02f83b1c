#include "frit/frontend/import/pt2/expression.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "frit/ir/error.h"

namespace frit::pt2 {
namespace {

using Scalars = std::vector<Scalar>;
using Wide = __int128;

constexpr int kMaxDepth = 200;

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
  std::vector<std::string_view> names;
  Function* function;
};

template <typename Function>
Function* Find(const std::vector<Named<Function>>& table, std::string_view name) {
  for (const auto& [names, function] : table) {
    if (std::ranges::count(names, name) > 0) return function;
  }
  return nullptr;
}

auto* FindUnary(std::string_view name) {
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
auto* FindBinary(std::string_view name) {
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

class Evaluator {
 public:
  using Result = std::optional<Scalar>;

  Evaluator(std::string_view text, const SymbolLookup& lookup) : rest_(text), lookup_(lookup) {}

  Result Whole() {
    const Result result = Conditional();
    Require(rest_.empty(), "unexpected text");
    return result;
  }

 private:
  using Results = std::vector<Result>;
  enum Precedence : uint8_t { kLowest = 0, kNot = 3, kSign = 10 };

  static Result Apply(std::string_view function, const Results& results) {
    Scalars arguments;
    for (const Result& result : results) {
      if (!result) return std::nullopt;
      arguments.push_back(*result);
    }
    return ApplyFunction(function, arguments);
  }

  bool Take(std::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  void Expect(std::string_view token) { Require(Take(token), "expected '", token, "'"); }

  // A name, a number's digits, or a quoted string.
  std::string_view Word() {
    const bool is_quoted = Take("'");
    const auto end = std::ranges::find_if(
        rest_, [&](char c) { return is_quoted ? c == '\'' : !absl::ascii_isalnum(c) && c != '_'; });
    const std::string_view word(rest_.begin(), end);
    rest_.remove_prefix(word.size());
    Require(is_quoted ? Take("'") : !word.empty(), "expected a name or a number");
    return word;
  }

  static Scalar Number(std::string_view text) {
    if (int64_t integer = 0; absl::SimpleAtoi(text, &integer)) return integer;
    double real = 0;
    Require(absl::SimpleAtod(text, &real), "bad number");
    return real;
  }

  Result Conditional() {
    const Result value = Binary(kLowest);
    if (!Take("if ")) return value;
    const Result condition = Binary(kLowest);
    Expect("else");
    return Apply("sym_ite", {condition, value, Binary(kLowest)});
  }

  // Takes the operators that bind more tightly than `floor`.
  Result Binary(int floor) {
    // Longer spellings come before their prefixes.
    static constexpr std::pair<std::string_view, int> kOperators[] = {
        {"or", 1},  {"and", 2}, {"<<", 7}, {">>", 7}, {"==", 4}, {"!=", 4}, {"<=", 4},
        {">=", 4},  {"<", 4},   {">", 4},  {"|", 5},  {"&", 6},  {"+", 8},  {"-", 8},
        {"**", 11}, {"*", 9},   {"//", 9}, {"/", 9},  {"%", 9}};
    Require(++depth_ <= kMaxDepth, "it nests deeper than the limit of ", kMaxDepth);
    Result left = Take("not ") ? Apply("not", {Binary(kNot)})
                  : Take("-")  ? Apply("neg", {Binary(kSign)})
                               : Primary();
    while (true) {
      rest_ = absl::StripLeadingAsciiWhitespace(rest_);
      const auto* found = std::ranges::find_if(
          kOperators, [&](const auto& entry) { return rest_.starts_with(entry.first); });
      if (found == std::end(kOperators) || found->second <= floor) break;
      Take(found->first);
      // `**` alone groups from the right.
      left = Apply(found->first, {left, Binary(std::min<int>(found->second, kSign))});
    }
    --depth_;
    return left;
  }

  Result Primary() {
    if (Take("(")) {
      const Result inner = Conditional();
      Expect(")");
      return inner;
    }
    const std::string_view start = rest_;
    std::string_view name = Word();
    if (absl::ascii_isdigit(start[0])) {
      if (Take(".")) name = Word();
      if (name.ends_with('e') && (Take("-") || Take("+"))) Word();
      return Number(start.substr(0, start.size() - rest_.size()));
    }
    if (name == "L") return InputProperty();
    while (Take(".")) name = Word();
    if (name == "True" || name == "true") return true;
    if (name == "False" || name == "false") return false;
    if (!Take("(")) return lookup_(std::string(name));
    if (name != "Symbol" && name != "Float") return Apply(name, Arguments());
    const std::string_view text = Word();
    // The rest are keyword arguments, such as `positive=True`.
    rest_.remove_prefix(std::min(rest_.find(')'), rest_.size()));
    Expect(")");
    return name == "Symbol" ? lookup_(std::string(text)) : Number(text).AsDouble();
  }

  Results Arguments() {
    Results arguments;
    do {
      const bool is_pair = Take("ExprCondPair(");
      arguments.push_back(Conditional());
      if (is_pair) {
        Expect(",");
        arguments.push_back(Conditional());
        Expect(")");
      }
    } while (Take(","));
    Expect(")");
    return arguments;
  }

  Result InputProperty() {
    std::string name;
    while (Take("[") || Take(".")) {
      absl::StrAppend(&name, name.empty() ? "" : "_", Word());
      if (!Take("]")) Take("()");
    }
    return lookup_(name);
  }

  std::string_view rest_;
  const SymbolLookup& lookup_;
  int depth_ = 0;
};

}  // namespace

std::optional<Scalar> EvaluateExpression(std::string_view text, const SymbolLookup& lookup) {
  try {
    return Evaluator(text, lookup).Whole();
  } catch (const Error& error) {
    throw error.Within(absl::StrCat("cannot evaluate \"", text.substr(0, 200), "\""));
  }
}

Scalar ApplyFunction(std::string_view function, const Scalars& arguments) {
  function = function.substr(function.rfind('.') + 1);
  const size_t count = arguments.size();
  if (auto* unary = FindUnary(function); unary && count == 1) return unary(arguments[0]);
  if (auto* binary = FindBinary(function); binary && count >= 2) {
    Scalar result = arguments[0];
    for (size_t index = 1; index < count; ++index) result = binary(result, arguments[index]);
    return result;
  }
  if ((function == "sym_ite" || function == "Where") && count == 3) {
    return arguments[IsTrue(arguments[0]) ? 1 : 2];
  }
  for (size_t index = 1; function == "Piecewise" && index < count; index += 2) {
    if (IsTrue(arguments[index])) return arguments[index - 1];
  }
  Unsupported("the function ", function, " of ", count, " numbers is not supported");
}

}  // namespace frit::pt2
