#pragma once

#include <functional>
#include <optional>
#include <string>

#include "frit/ir/core/rewriter.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/passes/pass.h"

// What several passes share.
namespace frit::passes {

// Registers a pass that is `ApplyRule` with one rule.
bool RegisterRule(std::string name, PassKind kind, std::string description,
                  std::function<bool(Op&, Rewriter&)> rule);

// Whether replacing `result` by `value` would make an output share memory with an input or another
// output.
bool WouldAliasOutput(Value result, Value value);
// Replaces `op` by values that may exist already. It adds a copy wherever `WouldAliasOutput` holds.
void Forward(Op& op, Values values, Rewriter& rewriter);

// Adds an op like `op`, which has no blocks, that reads `operands`. Its types are inferred anew.
Op& Recreate(const Op& op, const Values& operands, Module& module);
// Evaluates `op` on these operands, whose shapes may differ from those of its own.
Tensors EvaluateOn(const Op& op, const Tensors& operands);
// Evaluates a value that a few ops compute from constants and parameters alone.
Tensor EvaluateConstant(Value value);

// Whether the op is an elementwise primitive, and not a custom call.
bool IsElementwisePrimitive(const Op& op);
// Whether the op shares its group with another.
bool IsFused(const Op& op);

// A group number that is free, as are all above it.
int FirstUnusedGroup(const Module& module);

// Whether the context keeps this op off custom calls.
bool IsDenied(const Op& op, const PassContext& context);
// The API that TransToCustomCallPass gives the op, if any.
std::optional<std::string> ChooseExternalApi(const Op& op, const PassContext& context);

// Replaces each op that `may_merge` accepts by an earlier one that computes the same. `may_merge`
// is called on the ops in order, but never on one that has effects or draws random numbers.
bool MergeEqualOps(Module& module, const std::function<bool(const Op&)>& may_merge);

}  // namespace frit::passes
