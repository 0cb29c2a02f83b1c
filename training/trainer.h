#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "frit/compiler/compile.h"
#include "frit/training/step.h"

namespace frit::training {

// A compiled training step with its weights and its optimizer's state.
class Trainer {
 public:
  // Without `compile.optimize` it uses the target's default training pipeline.
  static absl::StatusOr<std::unique_ptr<Trainer>> Create(frontend::Program model,
                                                         const TrainingOptions& options = {},
                                                         CompileOptions compile = {});

  // The model's own inputs, without the learning rate.
  std::span<const runtime::Port> inputs() const;
  const runtime::Executable& executable() const { return context_->executable(); }

  // Runs one batch, given in the order of `inputs()`, and returns its loss. A step that fails, as
  // on a loss that is not finite, changes nothing.
  absl::StatusOr<double> Step(std::span<const Tensor> batch, double learning_rate,
                              runtime::Profiler* profiler = nullptr);
  absl::StatusOr<double> StepByName(const NamedTensors& batch, double learning_rate);
  // Includes the steps before a checkpoint that was resumed.
  int64_t steps_done() const { return steps_done_; }
  // Seeds dropout and the other random ops.
  void Seed(uint64_t seed) { context_->set_random_counter(seed); }

  // The model's parameters and buffers under each of their names. Everything else that the next
  // step depends on is under names that start with `kStatePrefix`.
  absl::StatusOr<NamedTensors> Checkpoint();
  // On an error nothing changes.
  absl::Status Resume(const NamedTensors& checkpoint);

 private:
  Trainer() = default;
  NamedTensors ReadState();

  std::unique_ptr<runtime::Context> context_;
  // The parameters that no step changes.
  NamedTensors fixed_;
  Tensors arguments_;
  Tensors outputs_;
  int64_t steps_done_ = 0;
};

// A checkpoint without its optimizer state, as `Program::ReplaceWeights` takes it.
NamedTensors WeightsOf(NamedTensors checkpoint);

}  // namespace frit::training
