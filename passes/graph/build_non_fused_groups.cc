#include <algorithm>
#include <limits>

#include "frit/passes/support.h"

namespace frit::passes {
namespace {

bool GroupEachAlone(Module& module, const PassContext&) {
  const std::vector<Op*> ops = module.body().AllOps();
  int last_group = kNoGroup;
  for (const Op* op : ops) last_group = std::max(last_group, op->group());
  bool changed = false;
  for (Op* op : ops) {
    if (op->group() != kNoGroup) continue;
    Require(last_group < std::numeric_limits<int>::max(), "a group's number is too large");
    op->set_group(++last_group);
    changed = true;
  }
  return changed;
}

const bool kRegistered =
    RegisterPass({"BuildNonFusedGroupsPass", PassKind::kGraph,
                  "Gives each op that is in no group a group of its own.", GroupEachAlone});

}  // namespace
}  // namespace frit::passes
