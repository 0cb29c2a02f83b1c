#include "frit/training/trainer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_join.h"
#include "frit/compiler/variants/session_internals.h"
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
  return CreateFromEntry(EntryOfProgram(std::move(model)), options,
                         {.compile = std::move(compile)});
}

absl::StatusOr<std::unique_ptr<Trainer>> Trainer::CreateFromEntry(ModelEntry model,
                                                                  const TrainingOptions& options,
                                                                  ModelOptions compile) {
  const DelayForks delay;
  return Guard([&] {
    std::unique_ptr<Trainer> trainer(new Trainer);
    const Target& target = compile.compile.target;
    if (!compile.compile.optimize && !hlir::GetBackend(target.key).RunsProgramsAsGiven()) {
      compile.compile.optimize = passes::DefaultTrainingOptimizeOptions(target);
    }
    if (model.input_names) model.input_names->emplace_back(kLearningRateInput);
    model.load = [load = std::move(model.load), options, target,
                  owner = trainer.get()](frontend::LoadOptions call) {
      call.input_types.erase(std::string(kLearningRateInput));
      call.input_values.erase(std::string(kLearningRateInput));
      return Guard([&] { return owner->BuildStep(OrThrow(load(call)), options, target); });
    };
    std::vector<ModelEntry> entries;
    entries.push_back(std::move(model));
    const Model step = OrThrow(CreateModel(std::move(entries), std::move(compile)));
    trainer->session_.emplace(step);
    const auto stages = compiler::SessionInternals::CompileAtHints(step);
    trainer->first_executable_ = stages.back();
    trainer->Use(*trainer->first_executable_);
    if (stages.size() > 1) trainer->staged_inputs_ = stages[0]->inputs();
    trainer->input_names_ = OrThrow(step.InputNames());
    trainer->input_names_.pop_back();
    trainer->outputs_ = OrThrow(trainer->executable().AllocateOutputs());
    trainer->arguments_.resize(trainer->input_names_.size());
    trainer->arguments_.push_back(Tensor({DType::kF64, {}}));
    return trainer;
  });
}

frontend::Program Trainer::BuildStep(frontend::Program model, const TrainingOptions& options,
                                     const Target& target) {
  for (const Op* op : model.module().body().ops()) {
    if (!op->Is(kParameter) || states_.contains(NamesOf(*op)[0])) continue;
    for (const std::string& name : NamesOf(*op)) fixed_.try_emplace(name, DataOf(*op));
  }
  return OrThrow(BuildTrainingStep(std::move(model), options, target));
}

void Trainer::Use(const runtime::Executable& executable) {
  executable_ = &executable;
  for (const runtime::State& state : executable.plan().states) {
    if (!states_.try_emplace(state.names[0], state.names).second) continue;
    for (const std::string& name : state.names) fixed_.erase(name);
  }
}

std::span<const runtime::Port> Trainer::inputs() const {
  const std::span ports(staged_inputs_.empty() ? executable().inputs() : staged_inputs_);
  return ports.first(ports.size() - 1);
}

void Trainer::SetLearningRate(size_t num_inputs, double learning_rate) {
  Require(num_inputs == input_names_.size(), "expected ", input_names_.size(), " inputs, not ",
          num_inputs);
  Require(learning_rate >= 0 && std::isfinite(learning_rate),
          "the learning rate must be at least 0, not ", learning_rate);
  arguments_.back().Set(0, learning_rate);
}

absl::StatusOr<double> Trainer::Step(std::span<const Tensor> batch, double learning_rate,
                                     runtime::Profiler* profiler) {
  const DelayForks delay;
  return Guard([&] {
    SetLearningRate(batch.size(), learning_rate);
    OrThrow(Wait());
    std::ranges::copy(batch, arguments_.begin());
    const uint64_t random_counter = session_->random_counter();
    const absl::Status status = Guard([&] {
      if (session_->BoundFor(arguments_) == nullptr) {
        // A stage that is bound to other sizes is freed.
        if (!staged_inputs_.empty()) executable_ = first_executable_.get();
        Use(compiler::SessionInternals::StartRun(*session_, arguments_));
      }
      OrThrow(compiler::SessionInternals::FinishRun(*session_, arguments_, outputs_, profiler));
    });
    if (!status.ok()) {
      Seed(random_counter);
      throw Error(status);
    }
    ++steps_done_;
    return outputs_[0].Get(0).AsDouble();
  });
}

absl::Status Trainer::EnqueueStep(runtime::DeviceStream stream,
                                  std::span<const runtime::DeviceTensor> batch,
                                  double learning_rate, void* loss) {
  const DelayForks delay;
  return Guard([&] {
    SetLearningRate(batch.size(), learning_rate);
    std::vector<runtime::DeviceTensor> inputs(batch.begin(), batch.end());
    inputs.push_back(runtime::DeviceTensor::InHostMemory(arguments_.back()));
    if (const runtime::Executable* bound = OrThrow(session_->BindOn(stream.ordinal, inputs));
        bound != executable_)
      Use(*bound);
    const runtime::DeviceTensor output(outputs_[0].type(), loss);
    const uint64_t random_counter = session_->random_counter();
    has_enqueued_ = true;
    const absl::Status status = session_->Enqueue(stream, inputs, {&output, 1});
    if (status.ok()) return void(++steps_done_);
    const int64_t counted = steps_done_;
    OrThrow(Wait());
    // Otherwise an earlier step has failed, and the counter has gone back to before that.
    if (steps_done_ == counted) Seed(random_counter);
    throw Error(status);
  });
}

absl::Status Trainer::Wait() {
  if (!std::exchange(has_enqueued_, false)) return absl::OkStatus();
  return Guard([&] {
    const absl::Status status = session_->Wait();
    steps_done_ = OrThrow(session_->GetParameter(kRunCount)).Get(0).AsInt();
    OrThrow(status);
  });
}

absl::StatusOr<double> Trainer::StepByName(const NamedTensors& batch, double learning_rate) {
  return Guard([&] {
    for (const auto& entry : batch) {
      Require(std::ranges::count(input_names_, entry.first) > 0, "there is no input named '",
              entry.first, "'; the inputs are ", absl::StrJoin(input_names_, ", "));
    }
    Tensors ordered;
    for (const std::string& name : input_names_)
      ordered.push_back(batch.contains(name) ? batch.at(name) : Tensor());
    return OrThrow(Step(ordered, learning_rate));
  });
}

NamedTensors Trainer::ReadState() {
  OrThrow(Wait());
  NamedTensors tensors = fixed_;
  for (const auto& [first_name, names] : states_) {
    const Tensor value = OrThrow(session_->GetParameter(first_name));
    for (const std::string& name : names) tensors[name] = value;
  }
  tensors[kVersionName] = Int(kCheckpointVersion);
  tensors[kRandomCounterName] = Int(static_cast<int64_t>(session_->random_counter()));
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
    for (const auto& [name, all_names] : states_) {
      OrThrow(session_->SetParameter(name, checkpoint.at(name)));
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
