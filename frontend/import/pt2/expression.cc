#include "frit/frontend/import/pt2/expression.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "frit/ir/error.h"

namespace frit::pt2 {
namespace {

constexpr int kMaxDepth = 200;

class Evaluator {
 public:
  using Result = std::optional<Number>;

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
    Numbers arguments;
    for (const Result& result : results) {
      if (!result) return std::nullopt;
      arguments.push_back(*result);
    }
    return Number::Apply(function, arguments);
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

  static Scalar Literal(std::string_view text) {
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
      return Literal(start.substr(0, start.size() - rest_.size()));
    }
    if (name == "L") return InputProperty();
    while (Take(".")) name = Word();
    if (name == "True" || name == "true") return Scalar(true);
    if (name == "False" || name == "false") return Scalar(false);
    if (!Take("(")) return lookup_(std::string(name));
    if (name != "Symbol" && name != "Float") return Apply(name, Arguments());
    const std::string_view text = Word();
    // The rest are keyword arguments, such as `positive=True`.
    rest_.remove_prefix(std::min(rest_.find(')'), rest_.size()));
    Expect(")");
    return name == "Symbol" ? lookup_(std::string(text)) : Scalar(Literal(text).AsDouble());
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

std::optional<Number> EvaluateExpression(std::string_view text, const SymbolLookup& lookup) {
  try {
    return Evaluator(text, lookup).Whole();
  } catch (const Error& error) {
    throw error.Within(absl::StrCat("cannot evaluate \"", text.substr(0, 200), "\""));
  }
}

}  // namespace frit::pt2
