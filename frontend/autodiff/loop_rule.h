#pragma once

#include "frit/ir/core/module.h"

namespace frit::frontend {

// The results of a `loop`, from a `scan`, which has a gradient. A scan saves a value for each step,
// so the loop is first run once only to count them.
Values LoopAsScan(const Op& loop);

}  // namespace frit::frontend
