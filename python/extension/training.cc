#include "frit/python/extension/training.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "frit/ir/io/safetensors.h"
#include "frit/ir/io/tensor_files.h"
#include "frit/python/extension/arrays.h"
#include "frit/python/extension/gil.h"
#include "frit/python/extension/loading.h"
#include "frit/python/extension/options.h"
#include "frit/python/extension/warnings.h"
#include "frit/training/evaluation.h"
#include "frit/training/handover.h"
#include "frit/training/settings.h"

namespace frit::python {
namespace {

using training::Evaluation;
using training::Handover;
using training::Trainer;

const std::shared_ptr<Warnings>& TrainingWarnings() {
  static const auto* warnings = new std::shared_ptr(std::make_shared<Warnings>());
  return *warnings;
}

Strings TakeTrainingWarnings() { return TrainingWarnings()->Take(); }

ModelOptions WarningOptionsFrom(nb::handle options) {
  ModelOptions chosen = ModelOptionsFrom(options);
  chosen.warn = Warnings::Into(TrainingWarnings());
  return chosen;
}

training::TrainingOptions TrainingOptionsFrom(nb::handle settings) {
  const auto betas = Attribute<std::vector<double>>(settings, "betas");
  const training::Hyperparameters common{
      .weight_decay = Attribute<std::optional<double>>(settings, "weight_decay"),
      .momentum = Attribute<double>(settings, "momentum"),
      .nesterov = Attribute<bool>(settings, "nesterov"),
      .beta1 = betas.at(0),
      .beta2 = betas.at(1),
      .eps = Attribute<double>(settings, "eps")};
  training::TrainingOptions options{
      .optimizer = training::ParseOptimizer(Attribute<std::string>(settings, "optimizer")),
      .hyperparameters = common,
      .accumulation_steps = Attribute<int64_t>(settings, "accumulate"),
      .max_gradient_norm = Attribute<std::optional<double>>(settings, "clip_norm"),
      .precision = Attribute<std::string>(settings, "precision") == "bf16"
                       ? training::Precision::kBf16
                       : training::Precision::kF32,
      .loss = training::ParseLoss(Attribute<std::string>(settings, "loss")),
      .rank = {Attribute<int>(settings, "rank"), Attribute<int>(settings, "ranks")},
      .shard_optimizer = Attribute<bool>(settings, "shard_optimizer")};
  options.groups = training::ParseGroups(Attribute<std::string>(settings, "groups"), common);
  options.groups.insert(options.groups.begin(),
                        {.patterns = Attribute<Strings>(settings, "freeze"), .is_frozen = true});
  options.no_decay = Attribute<Strings>(settings, "no_decay");
  options.metrics = Attribute<Strings>(settings, "metrics");
  options.quantize = Attribute<std::string>(settings, "quantize");
  options.quantize_skip = Attribute<Strings>(settings, "quantize_skip");
  return options;
}

std::unique_ptr<Trainer> NewTrainer(const EntrySource& source, nb::handle options,
                                    nb::handle settings) {
  const ModelOptions compile = WarningOptionsFrom(options);
  const training::TrainingOptions step = TrainingOptionsFrom(settings);
  std::unique_ptr<Trainer> trainer =
      WithoutGil([&] { return OrThrow(Trainer::CreateFromEntry(EntryOf(source), step, compile)); });
  trainer->Seed(Attribute<uint64_t>(settings, "seed"));
  return trainer;
}

double Step(Trainer& trainer, const Arrays& batch, double learning_rate) {
  return WithoutGil([&] { return OrThrow(trainer.Step(batch.tensors, learning_rate)); });
}

std::string LossDType(const Trainer& trainer) {
  return std::string(DTypeName(trainer.executable().outputs()[0].type.dtype));
}

void EnqueueStep(Trainer& trainer, const Arrays& batch, double learning_rate, nb::handle loss,
                 uintptr_t stream) {
  Arrays output;
  AddOutput(loss, trainer.executable().outputs()[0].type, output);
  WithoutGil([&] {
    OrThrow(trainer.EnqueueStep(StreamOf(batch.gpu, stream), batch.ForGpu(), learning_rate,
                                output.on_gpu.at(0).second));
  });
}

void WaitForSteps(Trainer& trainer) {
  WithoutGil([&] { OrThrow(trainer.Wait()); });
}

int64_t StepCompilations(const Trainer& trainer) { return trainer.compilations(); }

int64_t StepsDone(const Trainer& trainer) { return trainer.steps_done(); }

NamedTensors Checkpoint(Trainer& trainer) {
  return WithoutGil([&] { return OrThrow(trainer.Checkpoint()); });
}

void Resume(Trainer& trainer, const NamedTensors& checkpoint) {
  WithoutGil([&] { OrThrow(trainer.Resume(checkpoint)); });
}

void HandOver(Trainer& from, Trainer& to) {
  WithoutGil([&] { OrThrow(Handover::MoveState(from, to)); });
}

std::vector<Strings> SettingsOf(const NamedTensors& checkpoint) {
  std::vector<Strings> pairs;
  for (const auto& [name, text] : training::SettingsOf(checkpoint)) pairs.push_back({name, text});
  return pairs;
}

void AddSettings(NamedTensors& checkpoint, const std::vector<Strings>& pairs) {
  for (const Strings& pair : pairs) training::AddSettings({{pair.at(0), pair.at(1)}}, checkpoint);
}

void WriteCheckpoint(const NamedTensors& checkpoint, const std::string& path) {
  Require(!IsNamedForNumpy(path), "a checkpoint is a safetensors file, so it cannot be named ",
          path);
  WithoutGil([&] {
    for (const auto& [name, tensor] : checkpoint) {
      Require(std::ranges::none_of(tensor.ToDoubles(), [](double x) { return std::isnan(x); }), "'",
              name, "' holds a NaN, so ", path, " is left as it was");
    }
    OrThrow(WriteSafetensors(path, checkpoint));
  });
}

NamedTensors Results(const Trainer& trainer) { return trainer.results(); }

NamedTensors OwnState(Trainer& trainer, bool with_optimizer) {
  return WithoutGil([&] { return Handover::OwnState(trainer, with_optimizer); });
}

Strings StateNames(const Trainer& trainer) {
  const std::set<std::string> names = Handover::StateNames(trainer);
  return {names.begin(), names.end()};
}

void SetWeight(Trainer& trainer, const std::string& name, const Arrays& value) {
  WithoutGil([&] { OrThrow(trainer.SetWeight(name, value.OnHost(0))); });
}

void ReplaceIfHeld(Trainer& trainer, const std::string& name, const Arrays& value) {
  WithoutGil([&] { Handover::ReplaceIfHeld(trainer, name, value.OnHost(0)); });
}

NamedTensors Evaluate(Trainer& trainer, const NamedTensors& batch) {
  return WithoutGil([&] { return OrThrow(trainer.Evaluate(batch, /*all_outputs=*/true)); });
}

std::unique_ptr<Evaluation> NewEvaluation(const EntrySource& source, nb::handle options,
                                          nb::handle settings, const Strings& live) {
  const ModelOptions compile = WarningOptionsFrom(options);
  const training::TrainingOptions step = TrainingOptionsFrom(settings);
  return WithoutGil([&] {
    return std::make_unique<Evaluation>(EntryOf(source), step, compile,
                                        std::set(live.begin(), live.end()), std::nullopt);
  });
}

// Before the first step there is no trainer.
NamedTensors RunEvaluation(Evaluation& evaluation, Trainer* trainer, const Arrays& batch) {
  return WithoutGil([&] {
    return trainer == nullptr ? evaluation.Run(nullptr, batch.tensors)
                              : Handover::Evaluate(*trainer, evaluation, batch.tensors);
  });
}

}  // namespace

void DefineTraining(nb::module_& module) {
  const nb::class_<Trainer> trainer(module, "Trainer");
  const nb::class_<Evaluation> evaluation(module, "Evaluation");
  module.def("new_trainer", NewTrainer);
  module.def("step_compilations", StepCompilations);
  module.def("step", Step);
  module.def("loss_dtype", LossDType);
  module.def("enqueue_step", EnqueueStep);
  module.def("wait_for_steps", WaitForSteps);
  module.def("steps_done", StepsDone);
  module.def("checkpoint", Checkpoint);
  module.def("resume", Resume);
  module.def("hand_over", HandOver);
  module.def("runs_in_stages", Handover::RunsInStages);
  module.def("write_checkpoint", WriteCheckpoint);
  module.def("settings_of", SettingsOf);
  module.def("add_settings", AddSettings);
  module.def("take_training_warnings", TakeTrainingWarnings);
  module.def("step_results", Results);
  module.def("own_state", OwnState);
  module.def("state_names", StateNames);
  module.def("set_weight", SetWeight);
  module.def("replace_if_held", ReplaceIfHeld);
  module.def("evaluate", Evaluate);
  module.def("new_evaluation", NewEvaluation);
  module.def("run_evaluation", RunEvaluation, nb::arg(), nb::arg().none(), nb::arg());
}

}  // namespace frit::python
