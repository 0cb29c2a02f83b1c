#pragma once

#include "frit/training/step.h"

namespace frit::training {

// Quantises the matrices of the parameters that the module does not assign, if the options ask for
// it. That comes before autodiff, so that the backward pass multiplies by the very same numbers.
void QuantizeFrozenWeights(Module& module, const TrainingOptions& options);

}  // namespace frit::training
