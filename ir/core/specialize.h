#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "frit/ir/core/module.h"

// From a module with symbols to one call of it. Errors are thrown, in the model's own names.
namespace frit {

// The value of each symbol in a call with these inputs, which are in the body's order. It checks
// their types and the symbols' ranges, but not the guards.
Ints SymbolValuesFor(const Module& module, std::span<const Tensor> inputs);
// The same for inputs that are known only in part, by name. Any other symbol keeps its hint.
Ints SymbolValuesFor(const Module& module, const std::map<std::string, TensorType>& types,
                     const NamedTensors& values);

// Whether it has a `read_size`, so that its inputs' types do not settle all of its shapes.
bool ReadsSizes(const Module& module);
// Throws if it has one, with the place and the consequence.
void RefuseSizesFromData(const Module& module, std::string_view consequence);

// A copy with plain sizes. The values must pass the guards, and it must read no size.
std::unique_ptr<Module> Specialize(const Module& module, const Ints& values);

// A copy whose symbols have these values as their hints. Where they fail a guard, it is inferred
// afresh, with other guards. That throws if the module's ops may depend on the guard.
std::unique_ptr<Module> WithHints(const Module& module, const Ints& values);

}  // namespace frit
