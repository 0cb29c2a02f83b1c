#pragma once

#include "frit/compiler/plan/kernels.h"

namespace frit::compiler {

// The last op of `body` at which a run can fail, or null. A kernel is known by its first op. An
// index that an earlier kernel has checked against the same size cannot fail again.
const Op* LastOpThatCanFail(const Block& body, const GroupKernels& kernels,
                            const SizeValues& sizes);

// Whether the op is a loop or has one in its blocks. It may then never end, until it is
// interrupted.
bool HasLoop(const Op& op);

}  // namespace frit::compiler
