#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "frit/compiler/create_model.h"
#include "frit/training/step.h"

namespace frit::training {

// A compiled training step with its weights and its optimizer's state. It takes batches of any
// shape that the model's symbolic sizes allow, and all shapes share that one state.
class Trainer {
 public:
  // Without `compile.optimize` it uses the target's default training pipeline.
  static absl::StatusOr<std::unique_ptr<Trainer>> Create(frontend::Program model,
                                                         const TrainingOptions& options = {},
                                                         CompileOptions compile = {});
  // For a model that is imported again if a batch fails the guards, such as an `EntryOfFile`.
  static absl::StatusOr<std::unique_ptr<Trainer>> CreateFromEntry(
      ModelEntry model, const TrainingOptions& options = {}, ModelOptions compile = {});

  // The model's own inputs, without the learning rate. These two are for the last batch, or before
  // the first for the symbols' hints, and are valid until a batch has other shapes. If shapes
  // depend on data, the inputs are always at the hints, and the executable is the step's last
  // stage.
  std::span<const runtime::Port> inputs() const;
  const runtime::Executable& executable() const { return *executable_; }
  // How many times the step has been compiled. Creating the trainer does that once.
  int64_t compilations() const { return session_->model().compilations(); }

  // Runs one batch, given in the order of `inputs()` or else of the entry's `input_names`, and
  // returns its loss. A step that fails, as on a loss that is not finite, changes nothing.
  absl::StatusOr<double> Step(std::span<const Tensor> batch, double learning_rate,
                              runtime::Profiler* profiler = nullptr);
  absl::StatusOr<double> StepByName(const NamedTensors& batch, double learning_rate);
  // For a batch in a device's memory, as `Session::Enqueue`. It writes the loss to `loss`, which
  // has the type of `executable().outputs()[0]`. If a step fails, those enqueued after it change
  // nothing either, and `steps_done` goes back once that has been reported.
  absl::Status EnqueueStep(runtime::DeviceStream stream,
                           std::span<const runtime::DeviceTensor> batch, double learning_rate,
                           void* loss);
  absl::Status Wait();
  // Includes the steps before a checkpoint that was resumed.
  int64_t steps_done() const { return steps_done_; }
  // Seeds dropout and the other random ops.
  void Seed(uint64_t seed) { session_->set_random_counter(seed); }

  // The model's parameters and buffers under each of their names. Everything else that the next
  // step depends on is under names that start with `kStatePrefix`.
  absl::StatusOr<NamedTensors> Checkpoint();
  // On an error nothing changes.
  absl::Status Resume(const NamedTensors& checkpoint);

 private:
  friend struct Handover;

  Trainer() = default;
  frontend::Program BuildStep(frontend::Program model, const TrainingOptions& options,
                              const Target& target);
  void Use(const runtime::Executable& executable);
  void SetLearningRate(size_t num_inputs, double learning_rate);
  NamedTensors ReadState();

  std::optional<Session> session_;
  // The session keeps the later ones alive.
  std::shared_ptr<const runtime::Executable> first_executable_;
  const runtime::Executable* executable_ = nullptr;
  // Empty unless shapes depend on data.
  std::vector<runtime::Port> staged_inputs_;
  // For each parameter that a step changes, its names by the first of them.
  std::map<std::string, Strings> states_;
  // The parameters that no step changes.
  NamedTensors fixed_;
  Strings input_names_;
  Tensors arguments_;
  Tensors outputs_;
  int64_t steps_done_ = 0;
  bool has_enqueued_ = false;
};

// A checkpoint without its optimizer state, as `Program::ReplaceWeights` takes it.
NamedTensors WeightsOf(NamedTensors checkpoint);

}  // namespace frit::training
