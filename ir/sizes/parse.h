#pragma once

#include <string_view>

#include "absl/functional/function_ref.h"
#include "frit/ir/sizes/size.h"

// Reads what `Size::ToString` writes: numbers, names, + - * / %, brackets, min(a, b) and max(a, b).
// Errors are thrown.
namespace frit {

using SymbolFinder = absl::FunctionRef<Size(std::string_view name)>;

// Takes the longest expression off the front of `text`. It ends with its line.
Size TakeSize(std::string_view& text, SymbolFinder find);
// The whole text must be one expression.
Size ParseSize(std::string_view text, SymbolFinder find);

}  // namespace frit
