#pragma once

#include "frit/ir/core/module.h"
#include "frit/ir/core/rewriter.h"

// Finding what is known at compile time, for passes that run before ConstantFolding.
namespace frit::passes {

// Whether the program gives this `parameter` another value for the next run.
bool IsAssigned(const Op& parameter);

// A constant, a fill or a range.
bool IsSource(const Op& op);

// Whether `EvaluateConstant` can give the value, and pins nothing. It looks at a few ops only:
// enough for a weight that is transposed, normalised or unpacked.
bool IsConstantExpression(Value value);

// A nested block sees only its inputs. This gives the blocks of an `if` or a `loop` their own
// copies of the constants that it passes them, and calls `on_use` for each op that now reads one.
bool CopySourcesIntoBlocks(Op& op, const std::function<void(Op&)>& on_use);
// The same for every such op.
bool CopySourcesIntoBlocks(Module& module);
// An `if` that still took those constants would keep each weight beside its packed copy.
bool DropUnreadConstants(Op& op, Rewriter& rewriter);

}  // namespace frit::passes
