#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <limits>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "frit/ir/error.h"
#include "frit/ir/io/safetensors.h"
#include "frit/ir/process/interruption.h"
#include "frit/tools/command.h"
#include "frit/tools/model.h"
#include "frit/tools/stop_signals.h"
#include "frit/tools/train_flags.h"
#include "frit/training/batches.h"
#include "frit/training/schedule.h"
#include "frit/training/shards.h"
#include "frit/training/together.h"
#include "frit/training/trainer.h"

DECLARE_int32(threads);

namespace frit::tools {
namespace {

using Clock = std::chrono::steady_clock;
using training::Rank;
using training::Trainer;

// How many rows of the data all ranks have taken. With it, a run goes on from the same place on
// another number of ranks, or with another size of batch.
constexpr char kExamplesSetting[] = "examples";

// The sums of the loss and the metrics over some batches.
class Means {
 public:
  void Add(const NamedTensors& results) {
    for (const auto& [name, tensor] : results) {
      Require(tensor.type().num_elements() == 1, "the metric '", name, "' is ", tensor.type(),
              ", and not one number");
      sums_[name] += tensor.Get(0).AsDouble();
    }
    ++count_;
  }

  // Each must have the same names.
  void AddOtherRanks(Rank rank) {
    const auto total = [&](double own) {
      return training::SumOverRanks(rank, Tensor::Full({DType::kF64, {}}, own)).Get(0).AsDouble();
    };
    for (auto& entry : sums_) entry.second = total(entry.second);
    count_ = total(count_);
  }

  // Keeps the names.
  void Clear() {
    for (auto& entry : sums_) entry.second = 0;
    count_ = 0;
  }

  std::string Text() const {
    std::string text = absl::StrFormat("loss %.7g", sums_.at("loss") / count_);
    for (const auto& [name, sum] : sums_) {
      if (name != "loss") absl::StrAppendFormat(&text, "  %s %.5g", name, sum / count_);
    }
    return text;
  }

 private:
  std::map<std::string, double> sums_;
  double count_ = 0;
};

class Progress {
 public:
  Progress(int64_t first_step, int64_t last_step, int64_t examples_per_step)
      : reported_step_(first_step),
        first_step_(first_step),
        last_step_(last_step),
        examples_per_step_(examples_per_step) {}

  void Report(int64_t step, const Means& results, double learning_rate) {
    const double seconds = std::chrono::duration<double>(Clock::now() - reported_at_).count();
    const bool is_due =
        FLAGS_log_every > 0 ? step % FLAGS_log_every == 0 : seconds >= 1 || step == first_step_ + 1;
    if (!is_due && step != last_step_) return;
    const auto steps = static_cast<double>(step - reported_step_);
    std::string line =
        absl::StrFormat("step %d/%d  %s  lr %.3g  %.3f ms/step  %.0f examples/s", step, last_step_,
                        results.Text(), learning_rate, 1e3 * seconds / steps,
                        steps * static_cast<double>(examples_per_step_) / seconds);
    if (const runtime::ProcessGroup* ranks = runtime::JoinedGroup()) {
      const runtime::ProcessGroup::Totals before = std::exchange(exchanged_, ranks->totals());
      absl::StrAppendFormat(&line, "  %.2f MB/step exchanged  %.3f ms/step waiting",
                            static_cast<double>(exchanged_.bytes - before.bytes) / 1e6 / steps,
                            1e3 * (exchanged_.waited - before.waited).count() / steps);
    }
    std::cout << line << std::endl;
    reported_step_ = step;
    reported_at_ = Clock::now();
  }

 private:
  Clock::time_point reported_at_ = Clock::now();
  runtime::ProcessGroup::Totals exchanged_;
  int64_t reported_step_;
  int64_t first_step_;
  int64_t last_step_;
  int64_t examples_per_step_;
};

// The flag or the model's example gives the size of a batch, and the data any other size that is
// symbolic.
frontend::Program ProgramFor(const std::string& model_path, const LazyTensors& data) {
  const ModelEntry entry = EntryOfPath(model_path, /*takes_inputs=*/false);
  const auto warn = [](std::string_view warning) {
    const size_t advice = warning.find("give the model its inputs");
    if (advice == std::string_view::npos) return Warn(warning);
    if (FLAGS_batch_size == 0)
      Warn(absl::StrCat(warning.substr(0, advice), "--batch_size and the data choose others"));
  };
  frontend::Program example = OrThrow(entry.load({.warn = warn}));
  frontend::LoadOptions fitted;
  bool differs = false;
  for (const Value input : example.module().body().inputs()) {
    TensorType& type = fitted.input_types[input.name()] = input.type();
    const auto given = data.find(input.name());
    if (given == data.end() || type.rank() == 0 || given->second.type.rank() != type.rank())
      continue;
    std::copy(given->second.type.shape.begin() + 1, given->second.type.shape.end(),
              type.shape.begin() + 1);
    if (FLAGS_batch_size > 0) type.shape[0] = FLAGS_batch_size;
    differs = differs || type != input.type();
  }
  if (!differs) return example;
  if (FLAGS_batch_size > 0) {
    return About(absl::StrCat("--batch_size=", FLAGS_batch_size),
                 [&] { return OrThrow(entry.load(fitted)); });
  }
  // If the model has no such shapes, `Batches` says which tensor does not fit.
  return entry.load(fitted).value_or(std::move(example));
}

bool IsFinite(const NamedTensors& checkpoint) {
  return std::ranges::all_of(checkpoint, [](const auto& entry) {
    // A buffer such as a mask may hold infinities, but a NaN always means that training has failed.
    return std::ranges::none_of(entry.second.ToDoubles(),
                                [](double value) { return std::isnan(value); });
  });
}

// For when the checkpoint's folder is gone or full. Returns a line to add to the error.
std::string SaveElsewhere(const NamedTensors& checkpoint) {
  constexpr std::string_view kExtension = ".safetensors";
  std::error_code absent;
  std::string path = std::filesystem::temp_directory_path(absent) /
                     absl::StrCat("frit-checkpoint-XXXXXX", kExtension);
  const int file = mkstemps(path.data(), kExtension.size());
  if (file < 0) return "";
  close(file);
  if (WriteSafetensors(path, checkpoint).ok()) return absl::StrCat("\nsaved instead to ", path);
  std::filesystem::remove(path, absent);
  return "";
}

// Unless the caller has chosen, ranks on one machine share out its processors and its GPUs.
void ShareTheMachine() {
  if (FLAGS_threads == 0) FLAGS_threads = training::ThreadsForRank();
  const Rank local = training::LocalRank();
  const char* chosen = std::getenv("CUDA_VISIBLE_DEVICES");
  const Strings gpus = SplitList(chosen == nullptr ? "" : chosen);
  if (chosen == nullptr || std::ssize(gpus) >= local.count) {
    const std::string own = chosen == nullptr ? absl::StrCat(local.number) : gpus.at(local.number);
    setenv("CUDA_VISIBLE_DEVICES", own.c_str(), /*replace=*/1);
  }
}

class Job {
 public:
  // It exchanges nothing with the other ranks.
  Job(const std::string& model_path, Rank rank) : rank_(rank) {
    NamedTensors checkpoint;
    std::optional<int64_t> examples;
    if (!FLAGS_resume.empty()) {
      checkpoint = ReadTensorFile(FLAGS_resume);
      About(FLAGS_resume, [&] {
        training::Settings settings = training::SettingsOf(checkpoint);
        if (const auto taken = settings.extract(kExamplesSetting)) {
          Require(absl::SimpleAtoi(taken.mapped(), &examples.emplace()) && examples >= 0 &&
                      examples < std::numeric_limits<int64_t>::max() / 2,
                  "its count of examples cannot be '", taken.mapped(), "'");
        }
        AdoptSettings(std::move(settings));
      });
    }
    CheckTrainingFlags();
    gflags::SetCommandLineOptionWithMode("pipeline", "training", gflags::SET_FLAGS_DEFAULT);
    training::TrainingOptions options = TrainingOptionsFromFlags();
    options.rank = rank;
    const NamesInOrder names = [model_path,
                                adds_labels = options.loss != training::Loss::kModelsOwn] {
      Strings own = InputNamesOf(OrThrow(MappedFile::Open(model_path)));
      if (adds_labels) own.emplace_back(training::kLabelsInput);
      return own;
    };
    const LazyTensors data = training::OpenData(FLAGS_data, names, FLAGS_shuffle);
    StartTrainer(ProgramFor(model_path, data), options, checkpoint);
    const int64_t runs = trainer_->steps_done();
    first_batch_ = (examples ? CeilDiv(*examples, rows_per_batch()) : runs) - runs * rank.count;
    batches_ = BatchesOf(FLAGS_data, data, FLAGS_shuffle);
    if (FLAGS_eval_data.empty()) return;
    held_out_ =
        BatchesOf(FLAGS_eval_data, training::OpenData(FLAGS_eval_data, names, false), false);
  }

  std::string Run() {
    const int64_t batches_per_step = FLAGS_accumulate * rank_.count;
    const int64_t last_step =
        FLAGS_steps > 0 ? FLAGS_steps : CeilDiv(batches_->count() - first_batch_, batches_per_step);
    training::Agree(rank_, absl::StrCat("trains to step ", last_step), Guard([&] {
                      Require(step() < last_step, FLAGS_resume, " is at step ", step(),
                              " already; --steps counts from the start of training");
                    }));
    const training::LearningRateSchedule schedule{
        FLAGS_lr, FLAGS_warmup_steps, FLAGS_schedule == "cosine" ? last_step : 0, FLAGS_min_lr};
    Progress progress(step(), last_step, batches_per_step * rows_per_batch());
    const auto is_due = [&](int64_t every) {
      return every > 0 && step() % every == 0 && step() < last_step;
    };

    CatchStopSignals();
    while (step() < last_step) {
      const double learning_rate = schedule.At(step());
      const std::optional<Means> results = RunStep(learning_rate);
      if (!results) break;
      if (rank_.number == 0) progress.Report(step(), *results, learning_rate);
      if (is_due(FLAGS_save_every)) Save();
      if (is_due(FLAGS_eval_every)) Evaluate();
    }
    const std::string saved = Save();
    if (step() < last_step) FailOnAll(absl::StrCat("interrupted after step ", step(), "\n", saved));
    if (held_out_) Evaluate();
    return rank_.number == 0 ? saved : "";
  }

 private:
  int64_t step() const { return trainer_->steps_done() / FLAGS_accumulate; }
  int64_t batches_taken() const { return first_batch_ + trainer_->steps_done() * rank_.count; }
  int64_t rows_per_batch() const {
    const auto inputs = trainer_->inputs();
    return inputs.empty() || inputs[0].type.rank() == 0
               ? 1
               : std::max<int64_t>(1, inputs[0].type.shape[0]);
  }

  [[noreturn]] void FailOnAll(const std::string& message) const {
    Fail(rank_.number == 0 ? message : "");
  }

  void StartTrainer(frontend::Program program, const training::TrainingOptions& options,
                    const NamedTensors& checkpoint) {
    if (!FLAGS_resume.empty()) {
      About(FLAGS_resume,
            [&] { OrThrow(program.ReplaceWeights(training::WeightsOf(checkpoint))); });
    }
    trainer_ =
        OrThrow(Trainer::CreateFromEntry(EntryOfProgram(std::move(program)), options,
                                         {.compile = CompileOptionsFromFlags(), .warn = Warn}));
    trainer_->Seed(FLAGS_seed);
    if (!FLAGS_resume.empty()) About(FLAGS_resume, [&] { OrThrow(trainer_->Resume(checkpoint)); });
    Means().Add(trainer_->results());
  }

  training::Batches BatchesOf(const std::string& path, const LazyTensors& data,
                              bool shuffles) const {
    training::Batches batches = About(path, [&] {
      return training::Batches(trainer_->inputs(), data,
                               shuffles ? std::optional(FLAGS_seed) : std::nullopt);
    });
    if (batches.rows_left_over() > 0 && !shuffles) {
      Warn(absl::StrCat(path, ": the last ", batches.rows_left_over(),
                        " rows fill no batch, and are not used"));
    }
    return batches;
  }

  // Never replaces a good checkpoint with one whose gradients have blown up.
  std::string Save() {
    if (FLAGS_save.empty()) return "";
    const Uninterruptible whole;
    NamedTensors checkpoint = OrThrow(trainer_->Checkpoint());
    const auto write = [&] {
      Require(IsFinite(checkpoint), "after step ", step(), " the weights are not finite, so ",
              FLAGS_save, " is left as it was");
      training::Settings settings = SettingsFromFlags(step());
      settings[kExamplesSetting] = absl::StrCat(batches_taken() * rows_per_batch());
      training::AddSettings(settings, checkpoint);
      if (const absl::Status status = WriteSafetensors(FLAGS_save, checkpoint); !status.ok()) {
        Fail(status.message(), SaveElsewhere(checkpoint));
      }
    };
    training::Agree(rank_, "saves", rank_.number == 0 ? Guard(write) : absl::OkStatus());
    return absl::StrCat("saved step ", step(), " to ", FLAGS_save, "\n");
  }

  // Saves what can be trusted. If ranks are lost, that is nothing.
  [[noreturn]] void FailInStep(const absl::Status& status, bool trusts_weights) {
    const std::string cause = absl::StrCat("step ", step() + 1, ": ", status.message(), "\n");
    const std::string untouched = FLAGS_save.empty() ? "" : FLAGS_save + " is left as it was";
    if (rank_.count > 1 && !training::IsKnownToAllRanks(status)) Fail(cause, untouched);
    const absl::StatusOr<std::string> saved = Guard([&] {
      const bool exists =
          rank_.number == 0 && !FLAGS_save.empty() && std::filesystem::exists(FLAGS_save);
      if (training::Agree(rank_, "stops", absl::OkStatus(), exists && !trusts_weights))
        return untouched;
      return step() == 0 ? std::string() : Save();
    });
    FailOnAll(absl::StrCat(cause, saved.ok() ? *saved : saved.status().message()));
  }

  // Runs the batches that are left of a step. It gives nothing if a signal comes first, or amid a
  // long step of a single process.
  std::optional<Means> RunStep(double learning_rate) {
    const auto should_stop = [&] { return rank_.count == 1 && WasAskedToStop(); };
    const Interruption interruption(should_stop);
    Means means;
    const int64_t first_run = trainer_->steps_done();
    for (const int64_t own = step(); step() == own;) {
      const auto batch = Guard([&] { return &batches_->ForStep(batches_taken() + rank_.number); });
      const absl::StatusOr<bool> stops = Guard([&] {
        return training::Agree(rank_, "reads a batch", batch.status(),
                               trainer_->steps_done() == first_run && WasAskedToStop());
      });
      if (!stops.ok()) FailInStep(stops.status(), /*trusts_weights=*/true);
      if (*stops) return std::nullopt;
      const absl::StatusOr<double> loss = trainer_->Step(**batch, learning_rate);
      if (interruption.has_happened()) return std::nullopt;
      // The weights that gave this loss may be the cause, so they do not replace earlier ones.
      if (!loss.ok()) FailInStep(loss.status(), /*trusts_weights=*/false);
      NamedTensors results = trainer_->results();
      results["loss"] = Tensor::Full({DType::kF64, {}}, *loss);
      means.Add(results);
    }
    return means;
  }

  void Evaluate() {
    Means means;
    const auto add_own_batches = [&] {
      const std::vector ports(trainer_->inputs().begin(), trainer_->inputs().end());
      // A rank with no batch of its own runs one all the same, to learn the names.
      int64_t number = rank_.number;
      do {
        NamedTensors batch;
        for (const Tensor& tensor : held_out_->ForStep(number))
          batch[ports[batch.size()].name] = tensor;
        means.Add(OrThrow(trainer_->Evaluate(batch)));
        if (number >= held_out_->count()) means.Clear();
      } while ((number += rank_.count) < held_out_->count() && !WasAskedToStop());
    };
    const absl::Status status = Guard([&] { About(FLAGS_eval_data, add_own_batches); });
    const absl::StatusOr<bool> stops =
        Guard([&] { return training::Agree(rank_, "evaluates", status, WasAskedToStop()); });
    if (!stops.ok()) FailInStep(stops.status(), /*trusts_weights=*/true);
    if (*stops) return;
    means.AddOtherRanks(rank_);
    if (rank_.number == 0)
      std::cout << "held out after step " << step() << "  " << means.Text() << std::endl;
  }

  const Rank rank_;
  std::unique_ptr<Trainer> trainer_;
  std::optional<training::Batches> batches_;
  std::optional<training::Batches> held_out_;
  // Where the data would have begun, had every step so far been taken by this many ranks.
  int64_t first_batch_ = 0;
};

std::string Train(const std::string& model_path) {
  const Rank rank = OrThrow(training::JoinRanks());
  if (rank.count > 1) ShareTheMachine();
  try {
    std::optional<Job> job;
    training::Agree(rank, "starts", Guard([&] { job.emplace(model_path, rank); }));
    return job.value().Run();
  } catch (const Error& error) {
    if (rank.number > 0 && training::IsKnownToAllRanks(error.status())) Fail("");
    throw;
  }
}

}  // namespace

Command TrainCommand() {
  return {.name = "train",
          .summary = "Trains a model whose first output is its loss.",
          .flags = {"data",         "steps",         "shuffle",
                    "seed",         "optimizer",     "lr",
                    "warmup_steps", "schedule",      "min_lr",
                    "weight_decay", "no_decay",      "freeze",
                    "momentum",     "nesterov",      "beta1",
                    "beta2",        "eps",           "accumulate",
                    "clip_norm",    "save",          "save_every",
                    "resume",       "log_every",     "weights",
                    "target",       "arch",          "threads",
                    "dump_kernels", "kernel_cache",  "precision",
                    "eval_data",    "eval_every",    "loss",
                    "metrics",      "groups",        "shard_optimizer",
                    "quantize",     "quantize_skip", "batch_size"},
          .run = Train};
}

}  // namespace frit::tools
