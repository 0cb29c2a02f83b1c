#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "frit/frontend/program.h"
#include "frit/ir/target.h"

namespace frit::training {

// Each has the meaning of its namesake in torch.optim. With kNone a step changes no weight, and
// returns the gradients.
enum class Optimizer { kSgd, kAdam, kAdamW, kNone };

// With kBf16, matmuls and convolutions get bf16 operands. Weights, sums and the rest stay f32.
enum class Precision { kF32, kBf16 };

struct Hyperparameters {
  // Multiplies the step's learning rate.
  double learning_rate_scale = 1;
  // If absent, PyTorch's default: 0.01 for AdamW, and else 0.
  std::optional<double> weight_decay;
  // For SGD.
  double momentum = 0;
  double dampening = 0;
  bool nesterov = false;
  // For Adam and AdamW.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
};

struct ParameterGroup {
  // Shell patterns such as "*.bias". Each must match some parameter's name.
  std::vector<std::string> patterns;
  Hyperparameters hyperparameters;
  bool is_frozen = false;
};

// The last two add an input, `kLabelsInput`, and compare the model's first output with it. With
// kCrossEntropy that output's last axis has the classes, and a label of -100 is ignored.
enum class Loss { kModelsOwn, kCrossEntropy, kMeanSquaredError };

// One of the processes that train together, each on its own batches.
struct Rank {
  int number = 0;
  int count = 1;
};

struct TrainingOptions {
  Optimizer optimizer = Optimizer::kAdamW;
  // A parameter is in the first group that matches it. The rest use `hyperparameters`.
  Hyperparameters hyperparameters;
  std::vector<ParameterGroup> groups;
  // The weights change once in this many runs, by the mean of those runs' gradients.
  int64_t accumulation_steps = 1;
  // As torch.nn.utils.clip_grad_norm_.
  std::optional<double> max_gradient_norm;
  Precision precision = Precision::kF32;
  // Patterns of the parameters that have no weight decay, whatever their group.
  std::vector<std::string> no_decay;
  Loss loss = Loss::kModelsOwn;
  // The model's outputs that a step returns after the loss, by their names or keys.
  std::vector<std::string> metrics;
  // "int8" or "int4" holds the matrices that are not trained in that many bits. The patterns are as
  // in `passes::Quantization`.
  std::string quantize;
  std::vector<std::string> quantize_skip;
  // From `JoinRanks`. The gradients, the loss and each metric of one float are means over the
  // ranks.
  Rank rank;
  // Each rank then holds and updates only its share of the optimizer's state.
  bool shard_optimizer = false;
};

// The step's last input, an f64 of rank 0.
inline constexpr std::string_view kLearningRateInput = "optimizer/learning_rate";
inline constexpr std::string_view kLabelsInput = "labels";
// An output that is a gradient has this before its parameter's name.
inline constexpr std::string_view kGradientPrefix = "gradient/";
// The names of the parameters that the step adds start with this.
inline constexpr std::string_view kStatePrefix = "optimizer/";
// The i64 parameter that counts the runs.
inline constexpr std::string_view kRunCount = "optimizer/runs";

// Turns a model whose first output is its loss into one program of forward, backward and
// optimizer. That returns the loss and the metrics, and fails, changing nothing, if the loss is
// not finite. In bf16, attention stays whole if `target` has a kernel for it.
absl::StatusOr<frontend::Program> BuildTrainingStep(frontend::Program model,
                                                    const TrainingOptions& options = {},
                                                    const Target& target = {});

}  // namespace frit::training
