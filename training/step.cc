#include "frit/training/step.h"

#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/views.h"
#include "frit/passes/pass.h"
#include "frit/training/chunked_loss.h"
#include "frit/training/editing.h"
#include "frit/training/frozen_weights.h"
#include "frit/training/optimizers.h"
#include "frit/training/outputs.h"

namespace frit::training {
namespace {

void Check(const Hyperparameters& settings) {
  const auto check = [](std::string_view name, double value, double limit) {
    Require(value >= 0 && value < limit, name, " must be at least 0",
            std::isinf(limit) ? "" : " and below 1", ", not ", value);
  };
  check("the learning rate's scale", settings.learning_rate_scale, INFINITY);
  check("the weight decay", settings.weight_decay.value_or(0), INFINITY);
  check("the momentum", settings.momentum, INFINITY);
  check("the dampening", settings.dampening, INFINITY);
  check("eps", settings.eps, INFINITY);
  check("beta1", settings.beta1, 1);
  check("beta2", settings.beta2, 1);
  Require(!settings.nesterov || (settings.momentum > 0 && settings.dampening == 0),
          "Nesterov's method needs a momentum and no dampening");
}

// The backward pass finishes the gradients in about this order.
void SortByLastToBeUsed(const Module& module, std::vector<Trained>& trained) {
  absl::flat_hash_map<Value, int64_t> first_uses;
  for (const Op* op : module.body().ops()) {
    for (const Value operand : op->operands()) first_uses.emplace(operand, first_uses.size());
  }
  std::ranges::stable_sort(trained, std::greater(),
                           [&](const Trained& each) { return first_uses[each.parameter]; });
}

Values ParametersOf(const std::vector<Trained>& trained) {
  Values parameters;
  for (const Trained& each : trained) parameters.push_back(each.parameter);
  return parameters;
}

void Check(const TrainingOptions& options) {
  Require(options.accumulation_steps >= 1, "the number of accumulation steps must be at least 1");
  Require(options.max_gradient_norm.value_or(1) > 0, "the largest gradient norm must be above 0");
  Require(options.optimizer != Optimizer::kNone ||
              (options.accumulation_steps == 1 && !options.max_gradient_norm &&
               !options.shard_optimizer),
          "accumulating, clipping and sharding need one of Frit's optimizers");
  Check(options.hyperparameters);
  for (const ParameterGroup& group : options.groups) Check(group.hyperparameters);
}

}  // namespace

absl::StatusOr<frontend::Program> BuildTrainingStep(frontend::Program model,
                                                    const TrainingOptions& options,
                                                    const Target& target) {
  return Guard([&] {
    Module& module = model.module();
    Check(options);
    AddLoss(module, options.loss);
    const Value loss = module.body().results()[0];
    Require(IsFloat(loss.dtype()) && loss.numel() == 1, "the model's first output, '",
            module.output_names()[0].name, "', must be its loss: one float, not ", loss);
    KeepOutputs(module, options.metrics);
    Assert(Less(Abs(loss), INFINITY), "the loss is not finite");

    std::vector<Trained> trained = ChooseParameters(module, options);
    if (options.rank.count > 1) SortByLastToBeUsed(module, trained);
    const Values parameters = ParametersOf(trained);
    if (!options.quantize.empty()) std::ranges::for_each(parameters, KeepAsState);
    QuantizeFrozenWeights(module, options);
    DataParallel ranks(module, options, parameters, target);
    const double batches = static_cast<double>(options.accumulation_steps) * options.rank.count;
    const Values gradients = DifferentiateInChunks(module, 1 / batches, parameters, target);
    ranks.ShareResults(parameters);
    for (size_t index = 0; index < trained.size(); ++index) {
      if (gradients[index]) trained[index].gradient = ranks.Exchanged(gradients[index]);
    }
    // As in PyTorch, a parameter with no gradient does not decay either.
    std::erase_if(trained, [](const Trained& each) { return !each.gradient; });
    Require(!trained.empty(), "the loss depends on no trainable parameter");
    AddOptimizer(module, options, ranks, std::move(trained));
    if (options.precision == Precision::kBf16)
      passes::GetPass("MixedPrecision").run(module, {.target = target});
    return std::move(model);
  });
}

}  // namespace frit::training
