#include "frit/frontend/attention/attention.h"
#include "frit/frontend/autodiff/partial_rules.h"

namespace frit::frontend {
namespace {

// One op gives the gradients of the query, the key, the value and the bias, in that order. The
// first operand that needs one makes it, and the others find it.
Value AttentionGradient(const Op& op, Value g, int operand) {
  for (const Op* user : op.result().users()) {
    if (user->Is(kAttentionBackward) && AttentionBackwardOf(*user).grad == g &&
        AttentionOf(*user) == AttentionOf(op)) {
      return user->result(operand);
    }
  }
  return Create(AttentionOf(op), {g, op.result(0), op.result(1)}).result(operand);
}

const bool kRegistered = RegisterGradientWhere(
    kAttention, [](const Op& op) { return AttentionOf(op).IsPlain(); }, AttentionGradient);

}  // namespace
}  // namespace frit::frontend
