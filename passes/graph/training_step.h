#pragma once

#include <algorithm>
#include <vector>

#include "frit/ir/primitives.h"

namespace frit::passes {

// A training step checks its loss, and then goes on to assign parameters. This is the position
// after the last check, or the end if nothing is assigned from there on.
inline size_t StartOfBackwardPass(const std::vector<Op*>& ops) {
  const auto check = std::find_if(ops.rbegin(), ops.rend(), [](const Op* op) {
    return !op->Is(kAssign) && op->HasWithin(kHasEffects);
  });
  const bool assigns =
      std::any_of(ops.rbegin(), check, [](const Op* op) { return op->Is(kAssign); });
  return assigns ? ops.rend() - check : ops.size();
}

}  // namespace frit::passes
