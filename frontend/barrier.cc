#include "frit/frontend/barrier.h"

#include "frit/ir/error.h"

namespace frit::frontend {
namespace {

const bool kRegistered =
    RegisterOp({.schema = absl::StrCat(kBarrier, "(Tensor[] after)"),
                .traits = kHasEffects,
                .evaluate = [](const Op&, const Tensors&, EvaluationState&) { return Tensors(); },
                .infer_symbolic = [](const Op&) { return SymbolicTypes(); }});

}  // namespace
}  // namespace frit::frontend
