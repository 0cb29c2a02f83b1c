#pragma once

#include <string>
#include <string_view>

#include "frit/compiler/model.h"

namespace frit::tools {

// The calls that one variant serves: a line with the types, and one for each symbol, each guard and
// each value that is compiled in.
std::string ShapesText(std::string_view entry, const ModelSignature& signature);
// That of each of the entry's variants, or of its import if it has none yet. Throws on failure.
std::string ShapesText(const Model& model, std::string_view entry);

}  // namespace frit::tools
