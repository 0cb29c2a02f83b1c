#include "frit/passes/support.h"

namespace frit::passes {
namespace {

bool MergeFills(Module& module, const PassContext&) {
  return MergeEqualOps(module, [](const Op& op) { return op.Is(kFillConstant); });
}

const bool kRegistered = RegisterPass(
    {"FillConstantFolding", PassKind::kProgram, "Merges fills that have equal bits.", MergeFills});

}  // namespace
}  // namespace frit::passes
