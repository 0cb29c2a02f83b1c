#pragma once

#include "frit/training/trainer.h"

namespace frit::training {

// For trainers of one model that was traced in several ways. It is not part of the stable API.
struct Handover {
  // Lets `to` go on where `from` has stopped, on the very same memory. On an error nothing changes.
  static absl::Status MoveState(Trainer& from, Trainer& to);
  // If so, a step may import the model again even if its batch has the same shape.
  static bool RunsInStages(const Trainer& trainer) { return !trainer.staged_inputs_.empty(); }
};

}  // namespace frit::training
