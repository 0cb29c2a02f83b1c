#pragma once

#include "frit/frontend/import/load.h"
#include "frit/frontend/import/pt2/metadata.h"

namespace frit::pt2 {

// Gives each symbol in the inputs a value, from the options or else from the export's example.
// Throws unless the given inputs have the model's types, and are within its ranges and guards.
Symbols BindSymbols(const Json& model, const frontend::LoadOptions& options);

}  // namespace frit::pt2
