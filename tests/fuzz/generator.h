#pragma once

#include "frit/frontend/program.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/tests/fuzz/dice.h"

namespace frit::fuzz {

struct Sample {
  frontend::Program program;
  Tensors inputs;
};

// No other size that the generator picks is a multiple of these, so each shows where it has gone.
inline constexpr int64_t kMarkedSizes[] = {7, 11, 13};

struct Flavor {
  // Suits finite differences: it keeps to f64 and to ordinary numbers.
  bool is_smooth = false;
  // About half of its sizes are `kMarkedSizes`.
  bool marks_sizes = false;
};

// A valid random program over the whole op table. It may still fail on its inputs, as when a later
// turn of a loop takes an index out of range.
Sample Generate(uint64_t seed, Flavor flavor = {});

// Whether the interpreter is quick to run the op.
bool IsCheap(const Op& op);

// Whether any program can hold this op: a few have a record only to be refused.
bool CanBeGenerated(const OpDef& def);

}  // namespace frit::fuzz
