#pragma once

#include <vector>

#include "frit/training/step.h"

namespace frit::training {

struct Trained {
  Value parameter;
  Hyperparameters settings;
  // After its exchange, and so a shard if the optimizer is sharded.
  Value gradient;
};

// Those that are trainable and not frozen, with no gradients yet. Errors are thrown.
std::vector<Trained> ChooseParameters(const Module& module, const TrainingOptions& options);

}  // namespace frit::training
