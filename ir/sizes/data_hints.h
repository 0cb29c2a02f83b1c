#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "frit/ir/sizes/symbols.h"

namespace frit {

// Values of symbols that depend on data, by name.
using DataSizes = std::map<std::string, int64_t, std::less<>>;

// No input's type shows a size that depends on data, so its hint starts as a guess. While one of
// these lives, it gives such hints to the programs that its thread makes. An outer one comes first.
class DataHints {
 public:
  explicit DataHints(DataSizes hints);
  DataHints(const DataHints&) = delete;
  ~DataHints();

  static std::optional<int64_t> Find(std::string_view name);
  // Adds the symbol, whose own hint serves if no `DataHints` has one.
  static Size Add(Symbols& symbols, Symbol symbol);

  // The symbols that were added while this was the innermost, and that no outer one has a hint for.
  const std::vector<std::string>& guessed() const { return guessed_; }
  // Those of the last program that has one of them.
  const Symbols& symbols() const { return *symbols_; }

 private:
  static std::optional<int64_t> FindFrom(const DataHints* innermost, std::string_view name);

  DataSizes hints_;
  DataHints* outer_;
  std::vector<std::string> guessed_;
  std::shared_ptr<const Symbols> symbols_;
};

}  // namespace frit
