#include "frit/passes/support.h"

namespace frit::passes {
namespace {

bool MakeCustomCalls(Module& module, const PassContext& context) {
  bool changed = false;
  for (Op* op : module.body().AllOps()) {
    if (op->is_custom_call() || IsFused(*op)) continue;
    if (std::optional<std::string> api = ChooseExternalApi(*op, context)) {
      op->set_api(*std::move(api));
      changed = true;
    }
  }
  return changed;
}

const bool kRegistered = RegisterPass(
    {"TransToCustomCallPass", PassKind::kGraph,
     "Hands each op that has an external API, and is not denied, to that API.", MakeCustomCalls});

}  // namespace
}  // namespace frit::passes
