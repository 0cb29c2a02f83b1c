#include "frit/frontend/import/onnx/guesses.h"

#include <algorithm>
#include <optional>
#include <span>

#include "frit/ir/error.h"
#include "frit/ir/sizes/parse.h"

namespace frit::onnx_import {
namespace {

constexpr size_t kMaxImports = 12;
constexpr size_t kMaxGuardsRevisited = 4;
constexpr int64_t kMaxDistance = 1 << 14;

bool Holds(const SizeGuard& guard, const SizeValues& value_of) {
  const int64_t left = value_of(guard.left);
  const int64_t right = value_of(guard.right);
  const bool verdicts[] = {left == right, left != right, left <= right, left >= right};
  return verdicts[guard.relation];
}

// The positions of the open symbols that the guard reads.
Ints SymbolsIn(const SizeGuard& guard, const std::vector<Symbol>& symbols,
               const std::vector<std::string>& open) {
  Ints positions;
  for (const Size& side : {guard.left, guard.right}) {
    ParseSize(side.AsWritten(), [&](std::string_view name) -> Size {
      const auto symbol = std::ranges::find(symbols, name, &Symbol::name);
      const int64_t position = symbol - symbols.begin();
      if (std::ranges::count(open, name) > 0 && !Contains(positions, position)) {
        positions.push_back(position);
      }
      return symbol->hint;
    });
  }
  return positions;
}

// The nearest values that fail the last guard and pass the others. The `moved` symbols all get one
// value.
std::optional<Ints> ValuesThatBreakLast(std::span<const SizeGuard> guards, Ints values, Ints moved,
                                        const std::set<Ints>& tried) {
  const int64_t start = values[moved[0]];
  for (int64_t step = 0; step <= 2 * kMaxDistance; ++step) {
    const int64_t value = start + (step % 2 == 0 ? step / 2 : -(step + 1) / 2);
    if (value < 1) continue;
    for (const int64_t position : moved) values[position] = value;
    const SizeValues value_of(values);
    const auto holds = [&](const SizeGuard& guard) { return Holds(guard, value_of); };
    // These values may make a divisor zero.
    const absl::StatusOr<bool> serves = Guard([&] {
      return !holds(guards.back()) && std::ranges::all_of(guards.first(guards.size() - 1), holds);
    });
    if (serves.value_or(false) && !tried.contains(values)) return values;
  }
  return std::nullopt;
}

}  // namespace

bool Guesses::Revise(const Symbols& symbols, const std::vector<std::string>& open) {
  const Ints hints = symbols.hints();
  tried_.insert(hints);
  if (open.empty() || tried_.size() >= kMaxImports) return false;
  const std::vector<Symbol> list = symbols.list();
  const std::vector<SizeGuard> all = symbols.guards();
  std::span<const SizeGuard> guards = all;
  for (; !guards.empty() && all.size() - guards.size() < kMaxGuardsRevisited;
       guards = guards.first(guards.size() - 1)) {
    const Ints read = SymbolsIn(guards.back(), list, open);
    if (read.empty()) continue;
    // Together first, since images are mostly square. A guard may also tie others to them.
    Ints alike = read;
    for (int64_t position = 0; position < std::ssize(list); ++position) {
      const bool is_open = std::ranges::count(open, list[position].name) > 0;
      if (is_open && hints[position] == hints[read[0]]) alike.push_back(position);
    }
    for (const Ints& moved : {read, Ints{read.back()}, Ints{read.front()}, alike}) {
      const std::optional<Ints> values = ValuesThatBreakLast(guards, hints, moved, tried_);
      if (!values) continue;
      for (const int64_t position : moved) hints_[list[position].name] = (*values)[position];
      return true;
    }
  }
  return false;
}

}  // namespace frit::onnx_import
