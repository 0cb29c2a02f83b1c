#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "frit/frontend/program.h"
#include "frit/ir/target.h"

namespace frit::training {

// Each has the meaning of its namesake in torch.optim.
enum class Optimizer { kSgd, kAdam, kAdamW };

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
};

// The step's last input, an f64 of rank 0.
inline constexpr std::string_view kLearningRateInput = "optimizer/learning_rate";
// The names of the parameters that the step adds start with this.
inline constexpr std::string_view kStatePrefix = "optimizer/";
// The i64 parameter that counts the runs.
inline constexpr std::string_view kRunCount = "optimizer/runs";

// Turns a model whose first output is its loss into one program of forward, backward and
// optimizer. That returns only the loss, and fails, changing nothing, if the loss is not finite.
// In bf16, attention stays whole if `target` has a kernel for it.
absl::StatusOr<frontend::Program> BuildTrainingStep(frontend::Program model,
                                                    const TrainingOptions& options = {},
                                                    const Target& target = {});

}  // namespace frit::training
