#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "absl/strings/str_format.h"
#include "frit/ir/error.h"
#include "frit/ir/io/safetensors.h"
#include "frit/ir/io/tensor_files.h"
#include "frit/ir/process/interruption.h"
#include "frit/tools/command.h"
#include "frit/tools/model.h"
#include "frit/tools/stop_signals.h"
#include "frit/training/batches.h"
#include "frit/training/schedule.h"
#include "frit/training/settings.h"
#include "frit/training/trainer.h"
#include "gflags/gflags.h"

DEFINE_string(
    data, "",
    "A file as for --inputs, with all the batches of each input joined along its first axis.");
DEFINE_int64(steps, 0,
             "The step to stop after, counting resumed ones. 0 means one pass over the data.");
DEFINE_bool(shuffle, false, "Gives each pass over the data an order of its own.");
DEFINE_uint64(seed, 0, "Seeds dropout and the shuffling.");
DEFINE_string(optimizer, "adamw", "sgd, adam or adamw, each as in torch.optim.");
DEFINE_double(lr, 1e-3, "The learning rate, at its peak.");
DEFINE_int64(warmup_steps, 0, "The learning rate rises linearly over this many steps.");
DEFINE_string(schedule, "constant",
              "After the warm-up: constant, or cosine down to --min_lr at --steps.");
DEFINE_double(min_lr, 0, "Where a cosine schedule ends.");
DEFINE_double(weight_decay, 0.01, "Unless it is given, only AdamW has any.");
DEFINE_string(no_decay, "",
              "Patterns of parameters with no weight decay, such as '*.bias,*norm*'.");
DEFINE_string(freeze, "", "Patterns of parameters to leave as they are.");
DEFINE_double(momentum, 0, "For SGD.");
DEFINE_bool(nesterov, false, "For SGD.");
DEFINE_double(beta1, 0.9, "For Adam and AdamW.");
DEFINE_double(beta2, 0.999, "For Adam and AdamW.");
DEFINE_double(eps, 1e-8, "For Adam and AdamW.");
DEFINE_int64(accumulate, 1, "The number of batches whose mean gradient makes one step.");
DEFINE_double(clip_norm, 0, "Scales the gradients down to this norm. 0 means never.");
DEFINE_string(save, "", "The checkpoint to write at the end, on Ctrl-C, and when a step fails.");
DEFINE_int64(save_every, 0, "Also writes the checkpoint after each this many steps.");
DEFINE_string(resume, "",
              "A checkpoint to go on from. Its settings hold unless other flags are given.");
DEFINE_int64(log_every, 0,
             "Prints the loss after each this many steps. 0 means about once a second.");

namespace frit::tools {
namespace {

using Clock = std::chrono::steady_clock;
using training::Optimizer;
using training::Trainer;

training::TrainingOptions TrainingOptionsFromFlags() {
  training::TrainingOptions options{.accumulation_steps = FLAGS_accumulate,
                                    .precision = PrecisionFromFlags()};
  const bool is_sgd = FLAGS_optimizer == "sgd";
  Require(is_sgd || FLAGS_optimizer == "adam" || FLAGS_optimizer == "adamw",
          "--optimizer must be sgd, adam or adamw, not '", FLAGS_optimizer, "'");
  options.optimizer = is_sgd                      ? Optimizer::kSgd
                      : FLAGS_optimizer == "adam" ? Optimizer::kAdam
                                                  : Optimizer::kAdamW;
  for (const std::string& flag :
       is_sgd ? Strings{"beta1", "beta2", "eps"} : Strings{"momentum", "nesterov"}) {
    Require(IsDefault(flag.c_str()), "--optimizer=", FLAGS_optimizer, " does not take --", flag);
  }
  options.hyperparameters = {.momentum = FLAGS_momentum,
                             .nesterov = FLAGS_nesterov,
                             .beta1 = FLAGS_beta1,
                             .beta2 = FLAGS_beta2,
                             .eps = FLAGS_eps};
  if (!IsDefault("weight_decay")) options.hyperparameters.weight_decay = FLAGS_weight_decay;
  options.groups = {{.patterns = SplitList(FLAGS_freeze), .is_frozen = true},
                    {SplitList(FLAGS_no_decay), options.hyperparameters}};
  options.groups[1].hyperparameters.weight_decay = 0;
  if (FLAGS_clip_norm != 0) options.max_gradient_norm = FLAGS_clip_norm;
  return options;
}

void CheckFlags() {
  Require(!FLAGS_data.empty(), "`frit train` needs --data");
  Require(FLAGS_schedule == "constant" || FLAGS_schedule == "cosine",
          "--schedule must be constant or cosine, not '", FLAGS_schedule, "'");
  Require(FLAGS_schedule == "cosine" || IsDefault("min_lr"), "--min_lr needs --schedule=cosine");
  Require(std::min({FLAGS_steps, FLAGS_warmup_steps, FLAGS_save_every, FLAGS_log_every}) >= 0,
          "a number of steps cannot be negative");
  Require(FLAGS_save_every == 0 || !FLAGS_save.empty(), "--save_every needs --save");
  if (FLAGS_save.empty())
    return Warn("there is no --save, so the trained weights will not be kept");
  Require(!IsNamedForNumpy(FLAGS_save),
          "a checkpoint is a safetensors file, so it cannot be named ", FLAGS_save);
}

// The flags that decide the weights, which a checkpoint therefore keeps.
constexpr const char* kKeptFlags[] = {
    "optimizer", "lr",   "weight_decay", "momentum",     "nesterov",   "beta1",
    "beta2",     "eps",  "no_decay",     "freeze",       "accumulate", "clip_norm",
    "precision", "seed", "shuffle",      "warmup_steps", "schedule",   "min_lr"};

training::Settings SettingsFromFlags(int64_t step) {
  training::Settings settings;
  for (const std::string flag : kKeptFlags) {
    if (IsDefault(flag.c_str()) && flag != "lr" && flag != "optimizer") continue;
    gflags::GetCommandLineOption(flag.c_str(), &settings[flag]);
  }
  if (step < FLAGS_steps) settings["steps"] = absl::StrCat(FLAGS_steps);
  return settings;
}

// Gives each flag that is not on the command line its value from the checkpoint.
void AdoptSettings(training::Settings settings) {
  if (settings.empty()) {
    return Warn(absl::StrCat(FLAGS_resume, " holds no settings, so give each flag as it was"));
  }
  if (!IsDefault("schedule") && FLAGS_schedule != "cosine") settings.erase("min_lr");
  for (const auto& [flag, value] : settings) {
    Require(flag == "steps" || std::ranges::count(kKeptFlags, flag) > 0, "its setting '", flag,
            "' is unknown");
    Require(!IsDefault(flag.c_str()) ||
                !gflags::SetCommandLineOption(flag.c_str(), value.c_str()).empty(),
            "its setting '", flag, "' cannot be '", value, "'");
  }
}

class Progress {
 public:
  Progress(int64_t first_step, int64_t last_step, int64_t examples_per_step)
      : reported_step_(first_step),
        first_step_(first_step),
        last_step_(last_step),
        examples_per_step_(examples_per_step) {}

  void Report(int64_t step, double loss, double learning_rate) {
    const double seconds = std::chrono::duration<double>(Clock::now() - reported_at_).count();
    const bool is_due =
        FLAGS_log_every > 0 ? step % FLAGS_log_every == 0 : seconds >= 1 || step == first_step_ + 1;
    if (!is_due && step != last_step_) return;
    const auto steps = static_cast<double>(step - reported_step_);
    std::cout << absl::StrFormat("step %d/%d  loss %.7g  lr %.3g  %.3f ms/step  %.0f examples/s\n",
                                 step, last_step_, loss, learning_rate, 1e3 * seconds / steps,
                                 steps * static_cast<double>(examples_per_step_) / seconds)
              << std::flush;
    reported_step_ = step;
    reported_at_ = Clock::now();
  }

 private:
  Clock::time_point reported_at_ = Clock::now();
  int64_t reported_step_;
  int64_t first_step_;
  int64_t last_step_;
  int64_t examples_per_step_;
};

// The model's example gives the size of a batch, and the data any other size that is symbolic.
frontend::Program ProgramFor(const std::string& model_path, const LazyTensors& data) {
  const ModelEntry entry = EntryOfPath(model_path, /*takes_inputs=*/false);
  frontend::Program example = OrThrow(entry.load({}));
  frontend::LoadOptions fitted;
  bool differs = false;
  for (const Value input : example.module().body().inputs()) {
    TensorType& type = fitted.input_types[input.name()] = input.type();
    const auto given = data.find(input.name());
    if (given == data.end() || type.rank() == 0 || given->second.type.rank() != type.rank())
      continue;
    std::copy(given->second.type.shape.begin() + 1, given->second.type.shape.end(),
              type.shape.begin() + 1);
    differs = differs || type != input.type();
  }
  if (!differs) return example;
  // If the model has no such shapes, `Batches` says which tensor does not fit.
  return entry.load(fitted).value_or(std::move(example));
}

std::unique_ptr<Trainer> StartTrainer(const std::string& model_path, const LazyTensors& data,
                                      const NamedTensors& checkpoint) {
  const training::TrainingOptions options = TrainingOptionsFromFlags();
  frontend::Program program = ProgramFor(model_path, data);
  if (!FLAGS_resume.empty()) {
    About(FLAGS_resume, [&] { OrThrow(program.ReplaceWeights(training::WeightsOf(checkpoint))); });
  }
  std::unique_ptr<Trainer> trainer =
      OrThrow(Trainer::Create(std::move(program), options, CompileOptionsFromFlags()));
  trainer->Seed(FLAGS_seed);
  if (!FLAGS_resume.empty()) About(FLAGS_resume, [&] { OrThrow(trainer->Resume(checkpoint)); });
  return trainer;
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

// Never replaces a good checkpoint with one whose gradients have blown up.
std::string Save(Trainer& trainer) {
  if (FLAGS_save.empty()) return "";
  NamedTensors checkpoint = OrThrow(trainer.Checkpoint());
  const int64_t step = trainer.steps_done() / FLAGS_accumulate;
  Require(IsFinite(checkpoint), "after step ", step, " the weights are not finite, so ", FLAGS_save,
          " is left as it was");
  training::AddSettings(SettingsFromFlags(step), checkpoint);
  if (const absl::Status status = WriteSafetensors(FLAGS_save, checkpoint); !status.ok()) {
    Fail(status.message(), SaveElsewhere(checkpoint));
  }
  return absl::StrCat("saved step ", step, " to ", FLAGS_save, "\n");
}

// Runs the batches that are left of a step, and returns their mean loss. A step that is long when
// a signal comes is cut short, and gives nothing.
std::optional<double> RunStep(Trainer& trainer, training::Batches& batches, int64_t step,
                              double learning_rate) {
  const auto should_stop = [] { return WasAskedToStop(); };
  const Interruption interruption(should_stop);
  const auto fail = [&](const absl::Status& status, bool trusts_weights) {
    const Uninterruptible saving;
    const bool keeps =
        !trusts_weights && !FLAGS_save.empty() && std::filesystem::exists(FLAGS_save);
    const absl::StatusOr<std::string> saved = keeps ? absl::StrCat(FLAGS_save, " is left as it was")
                                              : step == 0 ? std::string()
                                                          : Guard([&] { return Save(trainer); });
    Fail("step ", step + 1, ": ", status.message(), "\n",
         saved.value_or(std::string(saved.status().message())));
  };
  double total = 0;
  int64_t count = 0;
  for (; trainer.steps_done() / FLAGS_accumulate == step; ++count) {
    const auto batch = Guard([&] { return &batches.ForStep(trainer.steps_done()); });
    if (!batch.ok()) fail(batch.status(), /*trusts_weights=*/true);
    const absl::StatusOr<double> loss = trainer.Step(**batch, learning_rate);
    if (interruption.has_happened()) return std::nullopt;
    // The weights that gave this loss may be the cause, so they do not replace earlier ones.
    if (!loss.ok()) fail(loss.status(), /*trusts_weights=*/false);
    total += *loss;
  }
  return total / static_cast<double>(count);
}

std::string Train(const std::string& model_path) {
  NamedTensors checkpoint;
  if (!FLAGS_resume.empty()) {
    checkpoint = ReadTensorFile(FLAGS_resume);
    About(FLAGS_resume, [&] { AdoptSettings(training::SettingsOf(checkpoint)); });
  }
  CheckFlags();
  gflags::SetCommandLineOptionWithMode("pipeline", "training", gflags::SET_FLAGS_DEFAULT);
  const LazyTensors data = OpenTensorFile(
      FLAGS_data, [&] { return InputNamesOf(OrThrow(MappedFile::Open(model_path))); });
  const std::unique_ptr<Trainer> trainer = StartTrainer(model_path, data, checkpoint);
  checkpoint.clear();
  training::Batches batches = About(FLAGS_data, [&] {
    return training::Batches(trainer->inputs(), data,
                             FLAGS_shuffle ? std::optional(FLAGS_seed) : std::nullopt);
  });
  if (batches.rows_left_over() > 0 && !FLAGS_shuffle) {
    Warn(absl::StrCat(FLAGS_data, ": the last ", batches.rows_left_over(),
                      " rows fill no batch, and are not used"));
  }
  const int64_t last_step =
      FLAGS_steps > 0 ? FLAGS_steps : CeilDiv(batches.count(), FLAGS_accumulate);
  int64_t step = trainer->steps_done() / FLAGS_accumulate;
  Require(step < last_step, FLAGS_resume, " is at step ", step,
          " already; --steps counts from the start of training");
  const training::LearningRateSchedule schedule{
      FLAGS_lr, FLAGS_warmup_steps, FLAGS_schedule == "cosine" ? last_step : 0, FLAGS_min_lr};
  const bool has_rows = !trainer->inputs().empty() && trainer->inputs()[0].type.rank() > 0;
  Progress progress(step, last_step,
                    FLAGS_accumulate * (has_rows ? trainer->inputs()[0].type.shape[0] : 1));

  CatchStopSignals();
  for (; step < last_step && !WasAskedToStop(); ++step) {
    const std::optional<double> loss = RunStep(*trainer, batches, step, schedule.At(step));
    if (!loss) break;
    progress.Report(step + 1, *loss, schedule.At(step));
    if (FLAGS_save_every > 0 && (step + 1) % FLAGS_save_every == 0 && step + 1 < last_step)
      Save(*trainer);
  }
  const std::string saved = Save(*trainer);
  step = trainer->steps_done() / FLAGS_accumulate;
  Require(step == last_step, "interrupted after step ", step, "\n", saved);
  return saved;
}

}  // namespace

Command TrainCommand() {
  return {.name = "train",
          .summary = "Trains a model whose first output is its loss.",
          .flags = {"data",       "steps",        "shuffle",      "seed",         "optimizer",
                    "lr",         "warmup_steps", "schedule",     "min_lr",       "weight_decay",
                    "no_decay",   "freeze",       "momentum",     "nesterov",     "beta1",
                    "beta2",      "eps",          "accumulate",   "clip_norm",    "save",
                    "save_every", "resume",       "log_every",    "weights",      "target",
                    "arch",       "threads",      "dump_kernels", "kernel_cache", "precision"},
          .run = Train};
}

}  // namespace frit::tools
