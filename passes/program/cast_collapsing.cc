#include "frit/passes/support.h"

namespace frit::passes {
namespace {

// Dropping the middle cast is sound only when it rounds nothing: f32 -> i32 -> f32 must stay.
bool CollapseCasts(Op& outer, Rewriter& rewriter) {
  const Op* inner = outer.Is(kCast) ? outer.operand(0).ProducerIf(kCast) : nullptr;
  if (inner == nullptr) return false;
  const Value source = inner->operand(0);
  if (!HoldsEveryValueOf(inner->result().dtype(), source.dtype())) return false;
  Forward(outer, {Cast(source, outer.result().dtype())}, rewriter);
  return true;
}

const bool kRegistered =
    RegisterRule("CastCollapsing", PassKind::kProgram,
                 "Shortens chains of casts whose middle type loses nothing.", CollapseCasts);

}  // namespace
}  // namespace frit::passes
