#pragma once

#include <string>
#include <string_view>

#include "frit/ir/error.h"
#include "frit/ir/sizes/symbols.h"

namespace frit::text {

// Lines and columns count from 1.
struct Position {
  std::string_view file;
  int64_t line = 1;
  int64_t column = 1;
};

template <typename... Parts>
[[noreturn]] void FailAt(const Position& position, const Parts&... parts) {
  Fail(position.file, ":", position.line, ":", position.column, ": ", parts...);
}

// The hint of a symbol that the text gives none.
inline constexpr int64_t kDefaultHint = 64;

// Whether a name may hold this character without quotes.
bool IsNameCharacter(char c);

// Takes tokens off the front of a text. White space and comments only separate them.
class Scanner {
 public:
  // Any `hints` replace those that the text gives its symbols, in their order.
  Scanner(std::string_view text, std::string_view file_name, Ints hints = {});

  // Of the next token.
  Position position() const { return {file_name_, line_, rest_.data() - line_start_ + 1}; }
  bool AtEnd() const { return rest_.empty(); }
  bool At(char c) const { return rest_.starts_with(c); }
  bool AtString() const { return At('"') || At('\''); }
  // A name, a keyword or a number. Empty if the next token is none of those.
  std::string_view PeekWord() const;

  // `token` is punctuation or a whole word.
  bool Consume(std::string_view token);
  void Expect(std::string_view token);
  std::string TakeString();
  // Whether a list's item or an argument is a symbolic size, and not a plain number.
  bool AtSymbolicSize() const;
  // If `may_declare`, a name that is not yet a symbol becomes one.
  Size TakeSize(bool may_declare = false);
  Size AddSymbol(Symbol symbol);
  const std::shared_ptr<Symbols>& symbols() const { return symbols_; }
  // A word or a string. `what` is for the error.
  std::string TakeName(std::string_view what);

  // Calls `take_item` for each item of a comma-separated list, and takes `close`.
  template <typename TakeItem>
  void TakeListUntil(std::string_view close, TakeItem take_item) {
    while (!Consume(close)) {
      take_item();
      if (!Consume(",") && !At(close[0])) Expected(absl::StrCat("',' or '", close, "'"));
    }
  }

  [[noreturn]] void Expected(std::string_view what) const;

 private:
  // Drops `count` characters, and the blanks after them.
  void Advance(size_t count);

  std::string_view rest_;
  std::string_view file_name_;
  const char* line_start_;
  int64_t line_ = 1;
  std::shared_ptr<Symbols> symbols_ = Symbols::Create();
  Ints hints_;
};

}  // namespace frit::text
