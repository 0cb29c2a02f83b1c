#pragma once

#include "absl/status/statusor.h"
#include "frit/training/step.h"

namespace frit::training {

// Joins the other processes that `mpirun` has started, or else gives rank 0 of 1. Every rank must
// call it, and later calls give the same. From then on a process that exits tells the others, whose
// next step fails.
absl::StatusOr<Rank> JoinRanks();

}  // namespace frit::training
