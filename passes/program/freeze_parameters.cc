#include <algorithm>

#include "frit/ir/primitives/views.h"
#include "frit/passes/support.h"

namespace frit::passes {
namespace {

bool Freeze(Op& op, Rewriter& rewriter) {
  if (!op.Is(kParameter)) return false;
  const auto assigns_it = [&](const Op* user) {
    return user->def().name() == kAssign && user->operand(0) == op.result();
  };
  if (std::ranges::any_of(op.result().users(), assigns_it)) return false;
  rewriter.Replace(op, Constant(op.module(), DataOf(op)));
  return true;
}

const bool kRegistered =
    RegisterRule("FreezeParameters", PassKind::kProgram,
                 "Turns each parameter that is never assigned into a constant.", Freeze);

}  // namespace
}  // namespace frit::passes
