#pragma once

#include <optional>

#include "absl/functional/function_ref.h"
#include "frit/backends/gemm/ops.h"
#include "frit/ir/core/rewriter.h"
#include "frit/passes/pass.h"

// Shared by the passes of this folder.
namespace frit::gemm {

// As `passes::RegisterRule`, for a rule that depends on the target.
using Rule = bool (*)(Op&, Rewriter&, const passes::PassContext&);
bool RegisterRule(std::string name, passes::PassKind kind, std::string description, Rule rule);

// Replaces `op` by the result of `call`, a new op, if one of the target's external APIs accepts
// that, and else erases `call`. So a target declares what its library fuses by what it accepts.
bool ReplaceIfAccepted(Op& op, Op& call, Rewriter& rewriter, const passes::PassContext& context);

// Runs a rule for `op`, and erases the ops that it has added unless it returns true.
bool WithNoLeftovers(Op& op, absl::FunctionRef<bool()> rule);

// The op that makes `value`, or that makes it but for reshapes, if nothing else reads it.
Op* ExclusiveProducer(Value value);

// Replaces `value` by the value furthest up its chain of views that strides can reach, and sets
// `folded` to those strides. Returns false if that saves no copy, or if there is a view already.
bool FoldViews(Value& value, std::optional<SymbolicView>& folded);

// The order that `transpose` gives to the axes of `source`, which its operand is a reshape of.
// Nothing if the reshape does more than add and drop axes of one element.
std::optional<Ints> OrderOfAxes(const Op& transpose, const Sizes& source);

struct Scaled {
  Value value;
  double scale;
};
// If `value` is a float tensor of its own type, times or over a number.
std::optional<Scaled> AsScaled(Value value);
// Whether a scale may move from before a sum to after it, or back. An extreme one may be what
// keeps the sum in range, and a BLAS takes 0 to mean that NaNs do not count.
bool IsModerate(double scale);

// `addend` broadcasts to `sum`, which is a reshape of `product`. Returns the shape in which it
// broadcasts to `product` itself.
std::optional<Sizes> AddendShape(Value addend, const Sizes& sum, const Sizes& product);

// `value` without the broadcasts that end it.
Value Unbroadcast(Value value);

}  // namespace frit::gemm
