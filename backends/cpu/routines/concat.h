#pragma once

#include "frit/hlir/backend.h"
#include "frit/ir/sizes/symbols.h"

namespace frit::cpu::routines {

// Whether copying the pieces beats generated code, which tests each element against each piece.
bool IsBetterCopied(const Op& concat);

hlir::BuiltKernel BuildConcat(const Op& op, const SizeValues& value_of, int num_threads);

}  // namespace frit::cpu::routines
