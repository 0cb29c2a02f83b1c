#include "frit/training/trainer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/crc/crc32c.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "frit/compiler/variants/session_internals.h"
#include "frit/hlir/backend.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/views.h"
#include "frit/ir/process/fork.h"
#include "frit/ir/process/interruption.h"
#include "frit/training/data_parallel.h"
#include "frit/training/evaluation.h"
#include "frit/training/outputs.h"
#include "frit/training/together.h"

namespace frit::training {
namespace {

// A frozen weight becomes a constant, which a backend packs once.
void FreezeWhatIsNotTrained(passes::OptimizeOptions& options) {
  Strings& passes = options.program_passes;
  const auto first = std::ranges::find(passes, "NormalizeOps");
  if (first != passes.end() && std::ranges::count(passes, "FreezeParameters") == 0)
    passes.insert(first + 1, {"RemoveDetach", "FreezeParameters"});
}

}  // namespace

Trainer::Trainer() = default;

Trainer::~Trainer() {
  // An exchange that was under way may still write the arena.
  static auto* const abandoned = new std::vector<Session>;
  if (is_torn_ && session_) abandoned->push_back(*std::move(session_));
}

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
    if (compile.compile.optimize) FreezeWhatIsNotTrained(*compile.compile.optimize);
    Require(runtime::GroupOfSize(options.rank.count).rank() == options.rank.number,
            "this process is not rank ", options.rank.number);
    trainer->options_ = options;
    trainer->model_ = model;
    trainer->compile_ = compile;
    Strings added = {std::string(kLearningRateInput)};
    if (options.loss != Loss::kModelsOwn) added.emplace(added.begin(), kLabelsInput);
    const auto build = [owner = trainer.get(),
                        is_fixed = !model.has_symbolic_inputs](frontend::Program program) {
      return owner->BuildStep(std::move(program), is_fixed);
    };
    std::vector<ModelEntry> entries;
    entries.push_back(WithAddedInputs(std::move(model), added, build));
    const Model step = OrThrow(CreateModel(std::move(entries), std::move(compile)));
    trainer->session_.emplace(step);
    const auto stages = compiler::SessionInternals::CompileAtHints(step);
    trainer->first_executable_ = stages.back();
    trainer->Use(*trainer->first_executable_);
    if (stages.size() > 1) trainer->staged_inputs_ = stages[0]->inputs();
    trainer->input_names_ = OrThrow(step.InputNames());
    trainer->input_names_.pop_back();
    trainer->arguments_.resize(trainer->input_names_.size());
    trainer->arguments_.push_back(Tensor({DType::kF64, {}}));
    return trainer;
  });
}

frontend::Program Trainer::BuildStep(frontend::Program model, bool is_fixed) {
  for (const Op* op : model.module().body().ops()) {
    if (!op->Is(kParameter) || states_.contains(NamesOf(*op)[0])) continue;
    for (const std::string& name : NamesOf(*op)) fixed_.try_emplace(name, DataOf(*op));
    types_[NamesOf(*op)[0]] = DataOf(*op).type();
  }
  // The source of a model's only program need not last.
  if (is_fixed && !model.module().has_symbols()) model_.load = EntryOfProgram(model).load;
  return OrThrow(BuildTrainingStep(std::move(model), options_, compile_.compile.target));
}

void Trainer::Use(const runtime::Executable& executable) {
  executable_ = &executable;
  for (const runtime::State& state : executable.plan().states) {
    if (!states_.try_emplace(state.names[0], state.names).second) continue;
    for (const std::string& name : state.names) fixed_.erase(name);
    for (std::unique_ptr<Evaluation>& stale : evaluations_) stale.reset();
  }
  if (!std::ranges::equal(outputs_, executable.outputs(), {}, &Tensor::type, &runtime::Port::type))
    outputs_ = OrThrow(executable.AllocateOutputs());
  output_names_.clear();
  for (const runtime::Port& port : executable.outputs())
    output_names_.push_back(KeyOrName(port.key, port.name));
  const std::optional<int64_t> budget =
      compile_.compile.optimize ? compile_.compile.optimize->memory_budget : std::nullopt;
  const int64_t megabytes = CeilDiv(executable.workspace_bytes(), 1'000'000);
  if (budget > 0 && megabytes > budget && compile_.warn && !std::exchange(has_warned_, true)) {
    compile_.warn(absl::StrCat("the step's arena takes ", megabytes,
                               " MB, which is over the memory budget of ", *budget));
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

void Trainer::StartFromFirstRank() {
  absl::crc32c_t sum{0};
  for (const auto& [name, tensor] : fixed_) {
    sum = absl::ExtendCrc32c(
        sum, absl::StrCat(name, tensor.type(),
                          static_cast<uint32_t>(absl::ComputeCrc32c(
                              {tensor.data<char>(), static_cast<size_t>(tensor.num_bytes())}))));
  }
  for (const auto& [name, type] : types_) sum = absl::ExtendCrc32c(sum, absl::StrCat(name, type));
  const auto is_weight = [](const auto& entry) { return !entry.first.starts_with(kStatePrefix); };
  Agree(options_.rank,
        absl::StrCat("starts at step ", steps_done_, " to train ",
                     std::ranges::count_if(states_, is_weight),
                     " weights of a model whose shapes and other weights have the checksum ",
                     static_cast<uint32_t>(sum)));
  for (const auto& entry : states_) {
    const std::string& name = entry.first;
    if (!is_weight(entry)) continue;
    OrThrow(session_->SetParameter(
        name, FromFirstRank(options_.rank, OrThrow(session_->GetParameter(name)))));
  }
  const Tensor counter =
      Tensor::Full({DType::kI64, {}}, static_cast<int64_t>(session_->random_counter()));
  Seed(FromFirstRank(options_.rank, counter).Get(0).AsInt());
  has_started_together_ = true;
}

void Trainer::RunTogether(const std::function<void()>& ready, const std::function<void()>& run) {
  const Rank rank = options_.rank;
  if (rank.count == 1) {
    ready();
    return run();
  }
  if (!has_started_together_) StartFromFirstRank();
  const absl::Status is_ready = Guard(ready);
  Agree(rank, absl::StrCat("takes a step at the rate ", arguments_.back().Get(0).AsDouble()),
        is_ready);
  const Uninterruptible whole;
  runtime::ProcessGroup& group = runtime::GroupOfSize(rank.count);
  const int64_t before = group.totals().exchanges;
  absl::Status status = Guard(run);
  is_torn_ = group.is_broken();
  if (status.ok() || is_torn_) return OrThrow(status);
  // A device has gone on to the end, so its ranks have made the same exchanges.
  if (hlir::GetBackend(compile_.compile.target.key).device()->uses_host_memory()) {
    const int64_t made = group.totals().exchanges - before;
    if (made == 0) SumOverRanks(rank, Tensor::Full(kVoteType, 1));
    if (made > 1) {
      is_torn_ = true;
      group.Break(std::string(status.message()));
      OrThrow(status);
    }
  }
  const bool is_own = !absl::StrContains(status.message(), kAnotherRankFailed);
  Agree(rank, "has failed", is_own ? status : absl::OkStatus());
  OrThrow(status);
}

absl::StatusOr<double> Trainer::Step(std::span<const Tensor> batch, double learning_rate,
                                     runtime::Profiler* profiler) {
  const DelayForks delay;
  return Guard([&] {
    const auto ready = [&] {
      SetLearningRate(batch.size(), learning_rate);
      OrThrow(Wait());
      std::ranges::copy(batch, arguments_.begin());
      if (const runtime::Executable* bound = session_->BoundFor(arguments_)) {
        if (bound != executable_) Use(*bound);
        return;
      }
      // A stage that is bound to other sizes is freed.
      if (!staged_inputs_.empty()) executable_ = first_executable_.get();
      // Earlier stages draw with the run's counter.
      const absl::Cleanup undraw = [&, counter = session_->random_counter()] { Seed(counter); };
      Use(compiler::SessionInternals::StartRun(*session_, arguments_));
    };
    const auto run = [&] {
      absl::Cleanup undraw = [&, counter = session_->random_counter()] { Seed(counter); };
      OrThrow(compiler::SessionInternals::FinishRun(*session_, arguments_, outputs_, profiler));
      std::move(undraw).Cancel();
    };
    RunTogether(std::cref(ready), std::cref(run));
    ++steps_done_;
    return outputs_[0].Get(0).AsDouble();
  });
}

absl::Status Trainer::EnqueueStep(runtime::DeviceStream stream,
                                  std::span<const runtime::DeviceTensor> batch,
                                  double learning_rate, void* loss) {
  const DelayForks delay;
  std::vector<runtime::DeviceTensor> inputs(batch.begin(), batch.end());
  const auto ready = [&] {
    SetLearningRate(batch.size(), learning_rate);
    inputs.push_back(runtime::DeviceTensor::InHostMemory(arguments_.back()));
    if (const runtime::Executable* bound = OrThrow(session_->BindOn(stream.ordinal, inputs));
        bound != executable_)
      Use(*bound);
  };
  const auto run = [&] {
    std::vector<runtime::DeviceTensor> outputs = {{outputs_[0].type(), loss}};
    for (const Tensor& result : std::span(outputs_).subspan(1))
      outputs.push_back(runtime::DeviceTensor::InHostMemory(result));
    const uint64_t random_counter = session_->random_counter();
    has_enqueued_ = true;
    const absl::Status status = session_->Enqueue(stream, inputs, outputs);
    if (status.ok()) return void(++steps_done_);
    const int64_t counted = steps_done_;
    OrThrow(Wait());
    // Otherwise an earlier step has failed, and the counter has gone back to before that.
    if (steps_done_ == counted) Seed(random_counter);
    throw Error(status);
  };
  return Guard([&] { RunTogether(ready, run); });
}

absl::Status Trainer::Wait() {
  if (!std::exchange(has_enqueued_, false)) return absl::OkStatus();
  return Guard([&] {
    const absl::Status status = session_->Wait();
    steps_done_ = OrThrow(session_->GetParameter(kRunCount)).Get(0).AsInt();
    OrThrow(status);
  });
}

Tensors Trainer::InOrder(const NamedTensors& batch) const {
  for (const auto& entry : batch) {
    Require(std::ranges::count(input_names_, entry.first) > 0, "there is no input named '",
            entry.first, "'; the inputs are ", absl::StrJoin(input_names_, ", "));
  }
  Tensors ordered;
  for (const std::string& name : input_names_)
    ordered.push_back(batch.contains(name) ? batch.at(name) : Tensor());
  return ordered;
}

absl::StatusOr<double> Trainer::StepByName(const NamedTensors& batch, double learning_rate) {
  return Guard([&] { return OrThrow(Step(InOrder(batch), learning_rate)); });
}

NamedTensors Trainer::results() const {
  NamedTensors named;
  for (size_t index = 1; index < outputs_.size(); ++index)
    named[output_names_[index]] = outputs_[index];
  return named;
}

std::set<std::string> Trainer::StateNames() const {
  std::set<std::string> names;
  for (const auto& entry : states_) names.insert(entry.second.begin(), entry.second.end());
  return names;
}

NamedTensors Trainer::RunEvaluation(Evaluation& evaluation, std::span<const Tensor> batch) {
  OrThrow(Wait());
  executable_ = first_executable_.get();
  return evaluation.Run(&session_.value(), batch);
}

absl::StatusOr<NamedTensors> Trainer::Evaluate(const NamedTensors& batch, bool all_outputs) {
  const DelayForks delay;
  return Guard([&] {
    std::unique_ptr<Evaluation>& evaluation = evaluations_[all_outputs];
    if (evaluation == nullptr) {
      evaluation = std::make_unique<Evaluation>(
          model_, options_, compile_, StateNames(),
          all_outputs ? std::nullopt : std::optional(options_.metrics));
    }
    return RunEvaluation(*evaluation, InOrder(batch));
  });
}

absl::Status Trainer::SetWeight(std::string_view name, const Tensor& value) {
  return Guard([&] {
    Require(!fixed_.contains(std::string(name)), "'", name,
            "' is not trained, so it is compiled into the step and cannot change");
    OrThrow(Wait());
    OrThrow(session_->SetParameter(name, value));
  });
}

}  // namespace frit::training
