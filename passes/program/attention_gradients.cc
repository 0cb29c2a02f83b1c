#include "frit/passes/program/attention_gradients.h"

#include <algorithm>
#include <vector>

#include "frit/frontend/attention/written_out.h"
#include "frit/passes/sizes.h"
#include "frit/passes/support.h"

namespace frit::passes {

std::function<bool(const Op&)> KeepingDropoutAlike(const Module& module,
                                                   std::function<bool(const Op&)> is_taken) {
  const auto has_dropout = [](const Op& op) {
    return frontend::IsAttentionOrGradient(op) && frontend::AttentionOf(op).dropout != 0;
  };
  const auto is_written_out = [&](const Op* op) {
    return op->Is(frontend::kAttentionBackward) && has_dropout(*op) && !is_taken(*op);
  };
  if (std::ranges::none_of(module.body().AllOps(), is_written_out)) return is_taken;
  return [=](const Op& op) { return !has_dropout(op) && is_taken(op); };
}

bool DecomposeAttentionWithGradient(Module& module, absl::FunctionRef<bool(const Op&)> selects) {
  bool changed = false;
  for (Op* forward : module.body().AllOps()) {
    if (forward->is_erased() || !forward->Is(frontend::kAttention)) continue;
    const GuardCause cause = Blame(*forward);
    const frontend::Attention attention = frontend::AttentionOf(*forward);
    std::vector<Op*> backwards;
    for (Op* user : forward->result().users()) {
      if (user->Is(frontend::kAttentionBackward) && frontend::AttentionOf(*user) == attention &&
          std::ranges::count(backwards, user) == 0 && selects(*user)) {
        backwards.push_back(user);
      }
    }
    if (backwards.empty()) continue;

    // Nothing is erased until all is built, since the gradients use values of the forward pass.
    const InsertionScope at_forward(*forward);
    const frontend::WrittenOutAttention written(attention);
    Values results = {written.Result(), written.LogSumExp()};
    forward->ReplaceWith(results);
    for (Op* backward : backwards) {
      const InsertionScope at_backward(*backward);
      const Values gradients = written.Gradients(frontend::AttentionBackwardOf(*backward).grad);
      backward->ReplaceWith(gradients);
      results.insert(results.end(), gradients.begin(), gradients.end());
    }
    for (Value result : results) EraseIfDead(*result.producer());
    changed = true;
  }
  return changed;
}

}  // namespace frit::passes
