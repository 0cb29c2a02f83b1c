#pragma once

#include "frit/passes/manager.h"
#include "nlohmann/json.hpp"

namespace frit::tools {

// Appends to `records` each pass's time, op counts and changed lines. It names every unnamed value,
// so that a line which a pass leaves alone stays the same.
passes::PassHook RecordPasses(nlohmann::json& records);

// Large constants are left out.
Strings LinesOf(const Module& module);

}  // namespace frit::tools
