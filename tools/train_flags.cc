#include "frit/tools/train_flags.h"

#include <algorithm>

#include "frit/ir/io/tensor_files.h"
#include "frit/tools/model.h"

DECLARE_string(quantize);
DECLARE_string(quantize_skip);

DEFINE_string(data, "",
              "A file as for --inputs, with all the batches of each input joined along its first "
              "axis, or a folder of such files.");
DEFINE_string(eval_data, "", "Held-out data in the same form, to evaluate on at the end.");
DEFINE_int64(eval_every, 0, "Also evaluates after each this many steps.");
DEFINE_string(
    loss, "",
    "cross_entropy or mse, for a model that returns no loss. The data then has 'labels'.");
DEFINE_string(metrics, "",
              "Outputs of one number to print beside the loss, with ',' between them.");
DEFINE_int64(steps, 0,
             "The step to stop after, counting resumed ones. 0 means one pass over the data.");
DEFINE_int64(batch_size, 0,
             "The rows of a batch on each rank, for a model whose first axes are symbolic.");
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
DEFINE_string(
    groups, "",
    "Parameters with settings of their own, as in 'head.*:lr_scale=10,weight_decay=0;...'.");
DEFINE_bool(shard_optimizer, false, "Each rank holds only its share of the optimizer's state.");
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

training::TrainingOptions TrainingOptionsFromFlags() {
  training::TrainingOptions options{.accumulation_steps = FLAGS_accumulate,
                                    .precision = PrecisionFromFlags(),
                                    .shard_optimizer = FLAGS_shard_optimizer};
  const bool is_sgd = FLAGS_optimizer == "sgd";
  Require(is_sgd || FLAGS_optimizer == "adam" || FLAGS_optimizer == "adamw",
          "--optimizer must be sgd, adam or adamw, not '", FLAGS_optimizer, "'");
  options.optimizer = training::ParseOptimizer(FLAGS_optimizer);
  options.loss = training::ParseLoss(FLAGS_loss);
  options.no_decay = SplitList(FLAGS_no_decay);
  options.metrics = SplitList(FLAGS_metrics);
  options.quantize = FLAGS_quantize;
  options.quantize_skip = SplitList(FLAGS_quantize_skip);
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
  options.groups = About(
      "--groups", [&] { return training::ParseGroups(FLAGS_groups, options.hyperparameters); });
  options.groups.insert(options.groups.begin(),
                        {.patterns = SplitList(FLAGS_freeze), .is_frozen = true});
  if (FLAGS_clip_norm != 0) options.max_gradient_norm = FLAGS_clip_norm;
  return options;
}

void CheckTrainingFlags() {
  Require(!FLAGS_data.empty(), "`frit train` needs --data");
  Require(FLAGS_schedule == "constant" || FLAGS_schedule == "cosine",
          "--schedule must be constant or cosine, not '", FLAGS_schedule, "'");
  Require(FLAGS_schedule == "cosine" || IsDefault("min_lr"), "--min_lr needs --schedule=cosine");
  Require(std::min({FLAGS_steps, FLAGS_warmup_steps, FLAGS_save_every, FLAGS_log_every,
                    FLAGS_eval_every}) >= 0,
          "a number of steps cannot be negative");
  Require(FLAGS_batch_size >= 0, "--batch_size cannot be negative");
  Require(FLAGS_save_every == 0 || !FLAGS_save.empty(), "--save_every needs --save");
  Require(FLAGS_eval_every == 0 || !FLAGS_eval_data.empty(), "--eval_every needs --eval_data");
  if (FLAGS_save.empty())
    return Warn("there is no --save, so the trained weights will not be kept");
  Require(!IsNamedForNumpy(FLAGS_save),
          "a checkpoint is a safetensors file, so it cannot be named ", FLAGS_save);
}

// The flags that decide the weights, which a checkpoint therefore keeps.
constexpr const char* kKeptFlags[] = {
    "optimizer", "lr",   "weight_decay", "momentum",      "nesterov",   "beta1",
    "beta2",     "eps",  "no_decay",     "freeze",        "accumulate", "clip_norm",
    "precision", "seed", "shuffle",      "warmup_steps",  "schedule",   "min_lr",
    "groups",    "loss", "quantize",     "quantize_skip", "batch_size"};

training::Settings SettingsFromFlags(int64_t step) {
  training::Settings settings;
  for (const std::string flag : kKeptFlags) {
    if (IsDefault(flag.c_str()) && flag != "lr" && flag != "optimizer") continue;
    gflags::GetCommandLineOption(flag.c_str(), &settings[flag]);
  }
  if (step < FLAGS_steps) settings["steps"] = absl::StrCat(FLAGS_steps);
  return settings;
}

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

}  // namespace frit::tools
