#include "frit/ir/primitives/views.h"
#include "frit/passes/constants.h"
#include "frit/passes/support.h"

namespace frit::passes {
namespace {

bool Freeze(Op& op, Rewriter& rewriter) {
  if (!op.Is(kParameter) || IsAssigned(op)) return false;
  rewriter.Replace(op, Constant(op.module(), DataOf(op)));
  return true;
}

const bool kRegistered =
    RegisterRule("FreezeParameters", PassKind::kProgram,
                 "Turns each parameter that is never assigned into a constant.", Freeze);

}  // namespace
}  // namespace frit::passes
