#include "frit/ir/sizes/data_hints.h"

#include <utility>

#include "frit/ir/sizes/internals.h"

namespace frit {
namespace {

thread_local DataHints* innermost_hints = nullptr;

}  // namespace

DataHints::DataHints(DataSizes hints)
    : hints_(std::move(hints)), outer_(std::exchange(innermost_hints, this)) {}

DataHints::~DataHints() { innermost_hints = outer_; }

std::optional<int64_t> DataHints::FindFrom(const DataHints* innermost, std::string_view name) {
  std::optional<int64_t> hint;
  for (const DataHints* scope = innermost; scope != nullptr; scope = scope->outer_) {
    if (const auto found = scope->hints_.find(name); found != scope->hints_.end())
      hint = found->second;
  }
  return hint;
}

std::optional<int64_t> DataHints::Find(std::string_view name) {
  return FindFrom(innermost_hints, name);
}

Size DataHints::Add(Symbols& symbols, Symbol symbol) {
  symbol.name = SymbolsInternals::UnusedName(symbols, std::move(symbol.name));
  symbol.hint = Find(symbol.name).value_or(symbol.hint);
  symbol.is_from_data = true;
  if (innermost_hints != nullptr && !FindFrom(innermost_hints->outer_, symbol.name)) {
    innermost_hints->guessed_.push_back(symbol.name);
    innermost_hints->symbols_ = symbols.shared_from_this();
  }
  return symbols.Add(std::move(symbol));
}

}  // namespace frit
