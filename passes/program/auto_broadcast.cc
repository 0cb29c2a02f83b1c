#include "frit/passes/support.h"

namespace frit::passes {
namespace {

bool MakeBroadcastsExplicit(Op& op, Rewriter&) {
  if (!IsElementwisePrimitive(op)) return false;
  bool changed = false;
  for (int index = 0; index < op.num_operands(); ++index) {
    if (Same(op.operand(index).sizes(), op.result().sizes())) continue;
    op.SetOperand(index, BroadcastTo(op.operand(index), op.result().sizes()));
    changed = true;
  }
  return changed;
}

const bool kRegistered =
    RegisterRule("AutoBroadcast", PassKind::kProgram, "Makes elementwise ops' broadcasts explicit.",
                 MakeBroadcastsExplicit);

}  // namespace
}  // namespace frit::passes
