#include "frit/passes/support.h"

namespace frit::passes {
namespace {

bool MergeAll(Module& module, const PassContext&) {
  return MergeEqualOps(module, [](const Op&) { return true; });
}

const bool kRegistered = RegisterPass({"CommonSubexpressionEliminationPass", PassKind::kGraph,
                                       "Merges ops that compute the same.", MergeAll});

}  // namespace
}  // namespace frit::passes
