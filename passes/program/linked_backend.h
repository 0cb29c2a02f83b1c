#pragma once

#include <algorithm>

#include "frit/hlir/backend.h"

namespace frit::passes {

// Null if this binary lacks the target, as one that only runs a pass may.
inline const hlir::Backend* LinkedBackend(const Target& target) {
  return std::ranges::count(hlir::TargetKeys(), target.key) > 0 ? &hlir::GetBackend(target.key)
                                                                : nullptr;
}

}  // namespace frit::passes
