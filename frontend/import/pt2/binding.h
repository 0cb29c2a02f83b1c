#pragma once

#include <optional>
#include <string>

#include "frit/frontend/import/load.h"
#include "frit/frontend/import/pt2/metadata.h"

namespace frit::pt2 {

// Gives each symbol in the inputs a value, from the options or else from the export's example.
// Throws unless the given inputs have the model's types, and are within its ranges and guards.
// Under `LoadOptions::symbolic` those values are the hints of new symbols of `module`, which gets
// the ranges and guards too.
SymbolTable BindSymbols(const Json& model, const frontend::LoadOptions& options, Module& module);

// The type of the input that gives a dynamic int its value in each run. Nothing if the value is
// compiled in: without `LoadOptions::symbolic`, or if the caller passes other inputs but not this.
std::optional<TensorType> TypeOfSymbolicInt(const std::string& input,
                                            const frontend::LoadOptions& options);

}  // namespace frit::pt2
