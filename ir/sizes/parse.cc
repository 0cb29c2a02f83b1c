#include "frit/ir/sizes/parse.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "frit/ir/error.h"

namespace frit {
namespace {

constexpr int kMaxDepth = 64;

class Parser {
 public:
  Parser(std::string_view& text, SymbolFinder find) : rest_(text), find_(find) {}

  Size Sum(int depth) {
    Require(depth <= kMaxDepth, "a size nests deeper than the limit of ", kMaxDepth);
    Size sum = Product(depth);
    while (true) {
      const int sign = Consume("+") ? 1 : Consume("-") ? -1 : 0;
      if (sign == 0) return sum;
      const Size term = Product(depth);
      CheckFits(static_cast<__int128>(sum.hint()) + static_cast<__int128>(term.hint()) * sign);
      sum += term * sign;
    }
  }

 private:
  static void CheckFits(__int128 value) {
    Require(value == static_cast<int64_t>(value) && -value == static_cast<int64_t>(-value),
            "a size does not fit in 64 bits");
  }

  Size Product(int depth) {
    Size product = Factor(depth);
    while (true) {
      SkipBlanks();
      if (Consume("*")) {
        const Size factor = Factor(depth);
        CheckFits(static_cast<__int128>(product.hint()) * factor.hint());
        product *= factor;
      } else if (!rest_.starts_with("//") && Consume("/")) {
        product /= Factor(depth);
      } else if (Consume("%")) {
        product = product % Factor(depth);
      } else {
        return product;
      }
    }
  }

  Size Factor(int depth) {
    Require(depth <= kMaxDepth, "a size nests deeper than the limit of ", kMaxDepth);
    if (Consume("-")) return -Factor(depth + 1);
    if (Consume("(")) return Before(")", depth);
    const auto end =
        std::ranges::find_if(rest_, [](char c) { return !absl::ascii_isalnum(c) && c != '_'; });
    const std::string_view word(rest_.begin(), end);
    if (word.empty()) Expected("a size");
    int64_t number = 0;
    const bool is_number = absl::ascii_isdigit(word[0]);
    if (is_number && !absl::SimpleAtoi(word, &number)) Expected("a size");
    rest_.remove_prefix(word.size());
    if (is_number) return number;
    if (word != "min" && word != "max") return find_(word);
    if (!Consume("(")) Expected("'('");
    const Size a = Before(",", depth);
    const Size b = Before(")", depth);
    return word == "min" ? Min(a, b) : Max(a, b);
  }

  Size Before(std::string_view close, int depth) {
    const Size size = Sum(depth + 1);
    if (!Consume(close)) Expected(absl::StrCat("'", close, "'"));
    return size;
  }

  void SkipBlanks() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t"), rest_.size())); }

  bool Consume(std::string_view token) {
    SkipBlanks();
    return absl::ConsumePrefix(&rest_, token);
  }

  [[noreturn]] void Expected(std::string_view what) const {
    constexpr size_t kLongestQuote = 20;
    const size_t length = std::min(rest_.find_first_of(" ,])\r\n", 1), kLongestQuote);
    Fail("expected ", what, ", not '", absl::CHexEscape(rest_.substr(0, length)), "'");
  }

  std::string_view& rest_;
  SymbolFinder find_;
};

}  // namespace

Size TakeSize(std::string_view& text, SymbolFinder find) { return Parser(text, find).Sum(0); }

Size ParseSize(std::string_view text, SymbolFinder find) {
  const Size size = TakeSize(text, find);
  Require(text.empty(), "expected the end of a size, not '", absl::CHexEscape(text), "'");
  return size;
}

}  // namespace frit
