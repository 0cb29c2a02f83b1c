#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "frit/ir/sizes/symbols.h"

namespace frit {

// What Frit does with symbols when it imports, specialises and binds. It is not part of the stable
// API, so `Symbols` keeps these private.
struct SymbolsInternals {
  // From now on, whatever needs a new guard throws. Compiled code relies on the list being whole.
  static void Freeze(Symbols& symbols) { symbols.Freeze(); }

  // The values under which `sizes` are `actual`, as far as those settle them. `given` has the
  // values that are known already. The caller must check the result.
  static Ints Solve(Symbols& symbols, const Sizes& sizes, const Ints& actual,
                    std::vector<std::optional<int64_t>> given) {
    return symbols.Solve(sizes, actual, std::move(given));
  }

  // An independent copy with other hints, which must pass the guards.
  static std::shared_ptr<Symbols> Clone(const Symbols& symbols, const Ints& hints) {
    return symbols.Clone(hints);
  }
  // For a size of the symbols that `clone` was made from, the same size in the clone.
  static Size Counterpart(Symbols& clone, const Size& size) { return clone.Counterpart(size); }
  // The size with each symbol replaced by its entry in `values`, and with no guard put in.
  static Size Substitute(const Symbols& symbols, const Size& size, const Sizes& values) {
    return symbols.Substitute(size, values);
  }
  // The positions of the symbols that it is written in, in order.
  static Ints SymbolsIn(const Size& size) {
    return size.symbols() == nullptr ? Ints() : size.symbols()->SymbolsIn(size);
  }
  static Ints SymbolsIn(const SizeGuard& guard);
  static bool Holds(const SizeGuard& guard, const SizeValues& value_of);
  // The name that `Add` would give a symbol.
  static std::string UnusedName(Symbols& symbols, std::string name) {
    return symbols.UnusedName(std::move(name));
  }
  // Whether anything but type inference has asked about a size. If not, the program's ops do not
  // depend on the guards.
  static bool WereExamined(const Symbols& symbols) { return symbols.was_examined(); }
};

}  // namespace frit
