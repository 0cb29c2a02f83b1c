#pragma once

#include "frit/ir/core/module.h"
#include "nlohmann/json.hpp"

namespace frit::tools {

// The module's symbols, each with what the guards have made of it, and the guards with their
// causes.
nlohmann::json DescribeShapes(const Module& module);

}  // namespace frit::tools
