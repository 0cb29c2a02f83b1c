#include "frit/passes/support.h"

namespace frit::passes {
namespace {

bool GroupEachAlone(Module& module, const PassContext&) {
  int next_group = FirstUnusedGroup(module);
  bool changed = false;
  for (Op* op : module.body().AllOps()) {
    if (op->group() != kNoGroup) continue;
    op->set_group(next_group++);
    changed = true;
  }
  return changed;
}

const bool kRegistered =
    RegisterPass({"BuildNonFusedGroupsPass", PassKind::kGraph,
                  "Gives each op that is in no group a group of its own.", GroupEachAlone});

}  // namespace
}  // namespace frit::passes
