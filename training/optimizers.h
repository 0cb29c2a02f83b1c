#pragma once

#include <vector>

#include "frit/training/data_parallel.h"
#include "frit/training/parameters.h"

namespace frit::training {

// Adds the learning rate's input, the count of runs, and the optimizer's state and updates.
void AddOptimizer(Module& module, const TrainingOptions& options, const DataParallel& ranks,
                  std::vector<Trained> trained);

}  // namespace frit::training
