#include <ranges>
#include <vector>

#include "frit/passes/support.h"

namespace frit::passes {
namespace {

// Dropping the middle cast is sound only when it rounds nothing: f32 -> i32 -> f32 must stay.
bool CollapseCasts(Op& outer, Rewriter& rewriter) {
  if (!outer.Is(kCast)) return false;
  std::vector<const Op*> views;
  const Op* inner = outer.operand(0).producer();
  for (; inner != nullptr && (inner->Is(kReshape) || inner->Is(kTranspose));
       inner = inner->operand(0).producer()) {
    views.push_back(inner);
  }
  if (inner == nullptr || !inner->Is(kCast)) return false;
  const Value source = inner->operand(0);
  if (!HoldsEveryValueOf(inner->result().dtype(), source.dtype())) return false;
  // Across views, only a round trip is worth moving them for.
  if (!views.empty() && source.dtype() != outer.result().dtype()) return false;
  Value result = Cast(source, outer.result().dtype());
  for (const Op* view : std::views::reverse(views))
    result = Recreate(*view, {result}, outer.module()).result();
  Forward(outer, {result}, rewriter);
  return true;
}

const bool kRegistered =
    RegisterRule("CastCollapsing", PassKind::kProgram,
                 "Shortens chains of casts whose middle type loses nothing.", CollapseCasts);

}  // namespace
}  // namespace frit::passes
