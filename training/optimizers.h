#pragma once

#include <vector>

#include "frit/training/data_parallel.h"

namespace frit::training {

struct Trained {
  Value parameter;
  Hyperparameters settings;
  // After its exchange, and so a shard if the optimizer is sharded.
  Value gradient;
};

// Adds the learning rate's input, the count of runs, and the optimizer's state and updates.
void AddOptimizer(Module& module, const TrainingOptions& options, const DataParallel& ranks,
                  std::vector<Trained> trained);

}  // namespace frit::training
