#pragma once

#include "frit/ir/core/module.h"
#include "frit/ir/target.h"

// A cross-entropy over a linear layer, computed for a few hundred rows at a time so that the logits
// never all exist. The layer's result must have no other use. Errors are thrown.
namespace frit::training {

// For a model that is only run forward.
void ChunkLosses(Module& module, const Target& target);

// As `frontend::Differentiate`, for `scale` times the module's first output. Each chunk's gradients
// follow its logits at once, so no logit is computed twice. What depends on the loss moves after
// them.
Values DifferentiateInChunks(Module& module, double scale, const Values& sources,
                             const Target& target);

}  // namespace frit::training
