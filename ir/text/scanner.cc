#include "frit/ir/text/scanner.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "frit/ir/sizes/parse.h"

namespace frit::text {

bool IsNameCharacter(char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.'; }

Scanner::Scanner(std::string_view text, std::string_view file_name, Ints hints)
    : rest_(absl::StripPrefix(text, "\xEF\xBB\xBF")),
      file_name_(file_name),
      line_start_(rest_.data()),
      hints_(std::move(hints)) {
  if (text.substr(0, 4).find('\0') != std::string_view::npos) {
    FailAt(position(), "this is not UTF-8 text; if it is UTF-16, save it as UTF-8");
  }
  Advance(0);
}

void Scanner::Advance(size_t count) {
  rest_.remove_prefix(count);
  while (!AtEnd()) {
    if (At('#') || rest_.starts_with("//")) {
      rest_.remove_prefix(std::min(rest_.find_first_of("\r\n"), rest_.size()));
    } else if (absl::ConsumePrefix(&rest_, "\r\n") || absl::ConsumePrefix(&rest_, "\n") ||
               absl::ConsumePrefix(&rest_, "\r")) {
      ++line_;
      line_start_ = rest_.data();
    } else if (absl::ascii_isspace(rest_[0])) {
      rest_.remove_prefix(1);
    } else {
      return;
    }
  }
}

std::string_view Scanner::PeekWord() const {
  const auto continues = [&](size_t index) {
    if (rest_[index] != '-' && rest_[index] != '+') return IsNameCharacter(rest_[index]);
    return index == 0 || absl::ascii_tolower(rest_[index - 1]) == 'e';
  };
  size_t length = 0;
  while (length < rest_.size() && continues(length)) ++length;
  return rest_.substr(0, length);
}

bool Scanner::Consume(std::string_view token) {
  if (!rest_.starts_with(token) || (IsNameCharacter(token.back()) && PeekWord() != token)) {
    return false;
  }
  Advance(token.size());
  return true;
}

void Scanner::Expect(std::string_view token) {
  if (!Consume(token)) Expected(absl::StrCat("'", token, "'"));
}

std::string Scanner::TakeString() {
  if (!AtString()) Expected("a string");
  size_t end = 1;
  while (end < rest_.size() && rest_[end] != rest_[0] && rest_[end] != '\n' && rest_[end] != '\r') {
    end += rest_[end] == '\\' ? 2 : 1;
  }
  if (end >= rest_.size() || rest_[end] != rest_[0]) {
    FailAt(position(), "this string does not end on its line");
  }
  std::string value;
  std::string error;
  if (!absl::CUnescape(rest_.substr(1, end - 1), &value, &error)) FailAt(position(), error);
  Advance(end + 1);
  return value;
}

Size Scanner::AddSymbol(Symbol symbol) {
  if (!hints_.empty()) symbol.hint = hints_.at(symbols_->hints().size());
  return symbols_->Add(std::move(symbol));
}

bool Scanner::AtSymbolicSize() const {
  const std::string_view word = PeekWord();
  const std::string_view after = absl::StripLeadingAsciiWhitespace(rest_.substr(word.size(), 80));
  if (double number = 0; absl::SimpleAtod(word, &number)) {
    return after.find_first_of("+-*/") == 0 && !after.starts_with("//");
  }
  const std::string_view name = absl::StripPrefix(word, "-");
  return At('(') || word == "-" || name == "min" || name == "max" ||
         symbols_->Find(name.substr(0, name.find_first_of("+-")));
}

Size Scanner::TakeSize(bool may_declare) {
  const auto find = [&](std::string_view name) {
    if (const std::optional<Size> symbol = symbols_->Find(name)) return *symbol;
    Require(may_declare, "no symbol is named '", name, "'");
    const Size symbol = AddSymbol({std::string(name), kDefaultHint});
    Require(symbol.ToString() == name, "'", name, "' cannot be a symbol's name");
    return symbol;
  };
  std::string_view text = rest_;
  const absl::StatusOr<Size> size = Guard([&] { return frit::TakeSize(text, find); });
  if (!size.ok()) FailAt(position(), size.status().message());
  Advance(rest_.size() - text.size());
  return *size;
}

std::string Scanner::TakeName(std::string_view what) {
  if (AtString()) return TakeString();
  const std::string_view word = PeekWord();
  if (word.empty()) Expected(what);
  Advance(word.size());
  return std::string(word);
}

void Scanner::Expected(std::string_view what) const {
  if (AtEnd()) FailAt(position(), "expected ", what, ", not the end of the text");
  constexpr size_t kLongestQuote = 40;
  const std::string_view found =
      rest_.substr(0, std::clamp<size_t>(PeekWord().size(), 1, kLongestQuote));
  FailAt(position(), "expected ", what, ", not '", absl::CHexEscape(found), "'");
}

}  // namespace frit::text
