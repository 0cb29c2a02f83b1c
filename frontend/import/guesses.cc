#include "frit/frontend/import/guesses.h"

#include <algorithm>
#include <optional>
#include <span>

#include "frit/ir/error.h"
#include "frit/ir/sizes/internals.h"

namespace frit::frontend {
namespace {

constexpr size_t kMaxImports = 12;
constexpr size_t kMaxGuardsRevisited = 4;
constexpr int64_t kMaxDistance = 1 << 14;

// The positions of the open symbols that the guard reads.
Ints SymbolsIn(const SizeGuard& guard, const std::vector<Symbol>& symbols,
               const std::vector<std::string>& open) {
  Ints positions = SymbolsInternals::SymbolsIn(guard);
  std::erase_if(positions, [&](int64_t position) {
    return std::ranges::count(open, symbols[position].name) == 0;
  });
  return positions;
}

// Where the guard's sides would meet, if they are linear in the `moved` symbols.
int64_t Crossing(const SizeGuard& guard, Ints values, const Ints& moved) {
  const int64_t start = values[moved[0]];
  const auto gap_at = [&](int64_t value) {
    for (const int64_t position : moved) values[position] = value;
    const SizeValues value_of(values);
    return value_of(guard.left) - value_of(guard.right);
  };
  const int64_t gap = gap_at(start);
  const int64_t slope = gap_at(start + 1) - gap;
  return slope == 0 ? start : std::clamp<int64_t>(start - gap / slope, 0, kMaxElements);
}

// The nearest values that fail the last guard and pass the others. The `moved` symbols all get one
// value.
std::optional<Ints> ValuesThatBreakLast(const std::vector<Symbol>& symbols,
                                        std::span<const SizeGuard> guards, Ints values, Ints moved,
                                        const std::set<Ints>& tried) {
  // A count from data may be far from its guess.
  const bool is_from_data = symbols[moved[0]].is_from_data;
  const int64_t start =
      is_from_data ? Guard([&] { return Crossing(guards.back(), values, moved); }).value_or(0)
                   : values[moved[0]];
  for (int64_t step = 0; step <= 2 * kMaxDistance; ++step) {
    const int64_t value = start + (step % 2 == 0 ? step / 2 : -(step + 1) / 2);
    const auto is_in_range = [&](int64_t position) {
      return value >= (is_from_data ? symbols[position].least : 1) &&
             value <= symbols[position].most;
    };
    if (!std::ranges::all_of(moved, is_in_range)) continue;
    for (const int64_t position : moved) values[position] = value;
    const SizeValues value_of(values);
    const auto holds = [&](const SizeGuard& guard) {
      return SymbolsInternals::Holds(guard, value_of);
    };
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
  const std::vector<Symbol> list = symbols.list();
  // Each size from data may need tries of its own.
  const size_t num_counts = std::ranges::count_if(list, &Symbol::is_from_data);
  if (open.empty() || ++failures_ >= kMaxImports + kMaxGuardsRevisited * num_counts) return false;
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
      const std::optional<Ints> values = ValuesThatBreakLast(list, guards, hints, moved, tried_);
      if (!values) continue;
      for (const int64_t position : moved) hints_[list[position].name] = (*values)[position];
      return true;
    }
  }
  return false;
}

}  // namespace frit::frontend
