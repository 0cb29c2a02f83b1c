#include "frit/passes/support.h"

namespace frit::passes {
namespace {

bool RemoveDetach(Op& op, Rewriter& rewriter) {
  if (!op.Is("aten.detach.default") && !op.Is("straight_through")) return false;
  Forward(op, {op.operand(0)}, rewriter);
  return true;
}

const bool kRegistered = RegisterRule(
    "RemoveDetach", PassKind::kProgram,
    "Forwards aten.detach. Not for a program whose gradients are still to be taken.", RemoveDetach);

}  // namespace
}  // namespace frit::passes
