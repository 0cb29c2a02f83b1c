#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "frit/compiler/create_model.h"
#include "frit/training/step.h"

namespace frit::training {

class Evaluation;

// A compiled training step with its weights and its optimizer's state. It takes batches of any
// shape that the model's symbolic sizes allow, and all shapes share that one state.
//
// With several ranks, each must call the steps alike, and with a sharded optimizer `Checkpoint`
// too. The first step gives all of them rank 0's weights. A step that fails on one fails on all.
class Trainer {
 public:
  // Without `compile.optimize` it uses the target's default training pipeline.
  static absl::StatusOr<std::unique_ptr<Trainer>> Create(frontend::Program model,
                                                         const TrainingOptions& options = {},
                                                         CompileOptions compile = {});
  // For a model that is imported again if a batch fails the guards, such as an `EntryOfFile`.
  static absl::StatusOr<std::unique_ptr<Trainer>> CreateFromEntry(
      ModelEntry model, const TrainingOptions& options = {}, ModelOptions compile = {});

  ~Trainer();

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
  // The last step's metrics, and with `Optimizer::kNone` its gradients. The next step overwrites
  // them.
  NamedTensors results() const;
  // Runs the model on the present weights, without dropout and with the norms' running statistics.
  // It returns the "loss" and the metrics, or with `all_outputs` whatever the model returns. It
  // changes nothing, and involves no other rank.
  absl::StatusOr<NamedTensors> Evaluate(const NamedTensors& batch, bool all_outputs = false);
  // Changes a parameter that is trained, or a buffer that the model changes.
  absl::Status SetWeight(std::string_view name, const Tensor& value);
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

  Trainer();
  frontend::Program BuildStep(frontend::Program model, bool is_fixed);
  void Use(const runtime::Executable& executable);
  void SetLearningRate(size_t num_inputs, double learning_rate);
  // `ready` must exchange nothing.
  void RunTogether(const std::function<void()>& ready, const std::function<void()>& run);
  void StartFromFirstRank();
  Tensors InOrder(const NamedTensors& batch) const;
  NamedTensors RunEvaluation(Evaluation& evaluation, std::span<const Tensor> batch);
  std::set<std::string> StateNames() const;
  // A sharded optimizer's state is this rank's share.
  NamedTensors ReadState(bool with_optimizer = true);
  // The type of the whole, if `name` is a share of something.
  std::optional<TensorType> WholeOf(const std::string& name) const;

  TrainingOptions options_;
  // What an evaluation is made from.
  ModelEntry model_;
  ModelOptions compile_;
  // By `all_outputs`.
  std::unique_ptr<Evaluation> evaluations_[2];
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
  // Of each of the model's parameters and buffers.
  std::map<std::string, TensorType> types_;
  Strings input_names_;
  Tensors arguments_;
  Tensors outputs_;
  Strings output_names_;
  int64_t steps_done_ = 0;
  bool has_enqueued_ = false;
  bool has_started_together_ = false;
  // Whether a step has stopped amid its exchanges, and so perhaps amid its updates.
  bool is_torn_ = false;
  bool has_warned_ = false;
};

// A checkpoint without its optimizer state, as `Program::ReplaceWeights` takes it.
NamedTensors WeightsOf(NamedTensors checkpoint);

}  // namespace frit::training
