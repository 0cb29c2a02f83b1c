#pragma once

#include "frit/frontend/program.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/tests/fuzz/dice.h"

namespace frit::fuzz {

struct Sample {
  frontend::Program program;
  Tensors inputs;
};

// A valid random program over the whole op table. It may still fail on its inputs, as when a later
// turn of a loop takes an index out of range. A smooth one suits finite differences: it keeps to
// f64 and to ordinary numbers.
Sample Generate(uint64_t seed, bool is_smooth = false);

// Whether any program can hold this op: a few have a record only to be refused.
bool CanBeGenerated(const OpDef& def);

}  // namespace frit::fuzz
