#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "frit/frontend/import/pt2/number.h"

// The arithmetic on sizes that an exported or traced program holds, with Python's meaning.
namespace frit::pt2 {

using SymbolLookup = std::function<std::optional<Number>(const std::string& name)>;

// Reads both SymPy's `Mul(Integer(2), Symbol('s0'))` and Python's `L['x'].size()[0] % 2 == 0`,
// whose reference is looked up as "x_size_0". Gives nothing if a symbol has no value.
std::optional<Number> EvaluateExpression(std::string_view text, const SymbolLookup& lookup);

}  // namespace frit::pt2
