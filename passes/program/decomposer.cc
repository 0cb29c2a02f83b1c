#include "frit/passes/program/attention_gradients.h"
#include "frit/passes/program/linked_backend.h"
#include "frit/passes/support.h"

namespace frit::passes {
namespace {

bool DecomposeAllBut(Module& module, std::function<bool(const Op&)> is_taken) {
  const auto stays = KeepingDropoutAlike(module, std::move(is_taken));
  const bool changed =
      DecomposeAttentionWithGradient(module, [&](const Op& op) { return !stays(op); });
  return changed | ApplyRule(module, [&](Op& op, Rewriter& rewriter) {
           if (!op.def().is_composite() || op.is_custom_call() || stays(op)) return false;
           try {
             Forward(op, op.def().decompose(op), rewriter);
           } catch (const Error& error) {
             throw error.Within(op.Describe());
           }
           return true;
         });
}

bool Decompose(Module& module, const PassContext& context) {
  const hlir::Backend* backend = LinkedBackend(context.target);
  return DecomposeAllBut(module, [&](const Op& op) {
    return (backend && backend->KeepsWhole(op)) || ChooseExternalApi(op, context);
  });
}

bool DecomposeUnclaimed(Module& module, const PassContext& context) {
  return DecomposeAllBut(module,
                         [&](const Op& op) { return ChooseExternalApi(op, context).has_value(); });
}

const bool kRegistered[] = {
    RegisterPass({"Decomposer", PassKind::kProgram,
                  "Turns composites into primitives, unless the target keeps them whole.",
                  Decompose}),
    RegisterPass({"DecomposeUnclaimed", PassKind::kProgram,
                  "Decomposes the remaining composites that no external API will take.",
                  DecomposeUnclaimed}),
};

}  // namespace
}  // namespace frit::passes
