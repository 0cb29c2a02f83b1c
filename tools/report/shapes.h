#pragma once

#include "frit/ir/sizes/symbols.h"
#include "nlohmann/json.hpp"

namespace frit::tools {

// The symbols, each with what the guards have made of it, and the guards with their
// causes.
nlohmann::json DescribeShapes(const Symbols& given);

}  // namespace frit::tools
