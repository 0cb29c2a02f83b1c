#pragma once

#include "frit/training/trainer.h"

namespace frit::training {

// For trainers of one model that was traced in several ways. It is not part of the stable API.
struct Handover {
  // Lets `to` go on where `from` has stopped, on the very same memory. On an error nothing changes.
  static absl::Status MoveState(Trainer& from, Trainer& to);
  // A weight that an earlier trace trained stays in the state. This keeps it equal to a new value
  // that a later trace is to compile in. Errors are thrown.
  static void ReplaceIfHeld(Trainer& trainer, std::string_view name, const Tensor& value);
  // As `Checkpoint`, but of this rank alone.
  static NamedTensors OwnState(Trainer& trainer, bool with_optimizer) {
    return trainer.ReadState(with_optimizer);
  }
  // For an evaluation of another trace. Errors are thrown, here and in the one above.
  static std::set<std::string> StateNames(const Trainer& trainer) { return trainer.StateNames(); }
  static NamedTensors Evaluate(Trainer& trainer, Evaluation& evaluation,
                               std::span<const Tensor> batch) {
    return trainer.RunEvaluation(evaluation, batch);
  }
  // If so, a step may import the model again even if its batch has the same shape.
  static bool RunsInStages(const Trainer& trainer) { return !trainer.staged_inputs_.empty(); }
};

}  // namespace frit::training
