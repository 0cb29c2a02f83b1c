#include "frit/training/trainer.h"

#include <algorithm>
#include <cmath>

#include "frit/hlir/backend.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/views.h"
#include "frit/ir/process/fork.h"
#include "frit/training/settings.h"

namespace frit::training {
namespace {

// Version 2 may also hold settings.
constexpr int64_t kCheckpointVersion = 2;
constexpr char kVersionName[] = "optimizer/format_version";
constexpr char kRandomCounterName[] = "optimizer/random_counter";

Tensor Int(int64_t value) { return Tensor::Full({DType::kI64, {}}, value); }

}  // namespace

absl::StatusOr<std::unique_ptr<Trainer>> Trainer::Create(frontend::Program model,
                                                         const TrainingOptions& options,
                                                         CompileOptions compile) {
  const DelayForks delay;
  return Guard([&] {
    std::unique_ptr<Trainer> trainer(new Trainer);
    for (const Op* op : model.module().body().ops()) {
      if (!op->Is(kParameter)) continue;
      for (const std::string& name : NamesOf(*op)) trainer->fixed_[name] = DataOf(*op);
    }
    if (!compile.optimize && !hlir::GetBackend(compile.target.key).RunsProgramsAsGiven()) {
      compile.optimize = passes::DefaultTrainingOptimizeOptions(compile.target);
    }
    const auto executable =
        OrThrow(Compile(OrThrow(BuildTrainingStep(std::move(model), options)), compile));
    for (const runtime::State& state : executable->plan().states) {
      for (const std::string& name : state.names) trainer->fixed_.erase(name);
    }
    trainer->context_ = OrThrow(runtime::Context::Create(executable));
    trainer->outputs_ = OrThrow(executable->AllocateOutputs());
    trainer->arguments_.resize(executable->inputs().size());
    trainer->arguments_.back() = Tensor({DType::kF64, {}});
    return trainer;
  });
}

std::span<const runtime::Port> Trainer::inputs() const {
  return std::span(executable().inputs()).first(arguments_.size() - 1);
}

absl::StatusOr<double> Trainer::Step(std::span<const Tensor> batch, double learning_rate,
                                     runtime::Profiler* profiler) {
  const DelayForks delay;
  return Guard([&] {
    Require(batch.size() == inputs().size(), "expected ", inputs().size(), " inputs, not ",
            batch.size());
    Require(learning_rate >= 0 && std::isfinite(learning_rate),
            "the learning rate must be at least 0, not ", learning_rate);
    std::ranges::copy(batch, arguments_.begin());
    arguments_.back().Set(0, learning_rate);
    const uint64_t random_counter = context_->random_counter();
    if (const absl::Status status = context_->Run(arguments_, outputs_, profiler); !status.ok()) {
      Seed(random_counter);
      throw Error(status);
    }
    ++steps_done_;
    return outputs_[0].Get(0).AsDouble();
  });
}

absl::StatusOr<double> Trainer::StepByName(const NamedTensors& batch, double learning_rate) {
  return Guard([&] {
    const Tensors ordered = runtime::OrderInputs({inputs().begin(), inputs().end()}, batch);
    return OrThrow(Step(ordered, learning_rate));
  });
}

NamedTensors Trainer::ReadState() {
  NamedTensors tensors = fixed_;
  for (const runtime::State& state : executable().plan().states) {
    const Tensor value = OrThrow(context_->GetParameter(state.names[0]));
    for (const std::string& name : state.names) tensors[name] = value;
  }
  tensors[kVersionName] = Int(kCheckpointVersion);
  tensors[kRandomCounterName] = Int(static_cast<int64_t>(context_->random_counter()));
  return tensors;
}

absl::StatusOr<NamedTensors> Trainer::Checkpoint() {
  return Guard([&] { return ReadState(); });
}

absl::Status Trainer::Resume(const NamedTensors& checkpoint) {
  const DelayForks delay;
  return Guard([&] {
    const auto version = checkpoint.find(kVersionName);
    Require(version != checkpoint.end(), "this is no checkpoint: it holds no optimizer state");
    Require(version->second == Int(1) || version->second == Int(kCheckpointVersion),
            "the checkpoint is of a later format than version ", kCheckpointVersion);
    const NamedTensors present = ReadState();
    constexpr std::string_view kAdvice =
        "; resume with the model and the optimizer options that wrote it";
    for (const auto& [name, tensor] : checkpoint) {
      Require(present.contains(name) || name.starts_with(kSettingsPrefix), "the checkpoint's '",
              name, "' has no use here", kAdvice);
    }
    for (const auto& [name, tensor] : present) {
      const auto stored = checkpoint.find(name);
      Require(stored != checkpoint.end(), "the checkpoint lacks '", name, "'", kAdvice);
      Require(stored->second.type() == tensor.type(), "the checkpoint's '", name, "' is ",
              stored->second.type(), ", not ", tensor.type());
      Require(!fixed_.contains(name) || stored->second == tensor, "'", name,
              "' is not trained, and differs from the checkpoint's; give the model the "
              "checkpoint's weights first");
    }
    for (const runtime::State& state : executable().plan().states) {
      OrThrow(context_->SetParameter(state.names[0], checkpoint.at(state.names[0])));
    }
    Seed(checkpoint.at(kRandomCounterName).Get(0).AsInt());
    steps_done_ = checkpoint.at(std::string(kRunCount)).Get(0).AsInt();
  });
}

NamedTensors WeightsOf(NamedTensors checkpoint) {
  std::erase_if(checkpoint,
                [](const auto& entry) { return entry.first.starts_with(kStatePrefix); });
  return checkpoint;
}

}  // namespace frit::training
