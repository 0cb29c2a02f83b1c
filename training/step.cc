#include "frit/training/step.h"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>

#include "frit/frontend/autodiff/autodiff.h"
#include "frit/frontend/ops/define.h"
#include "frit/ir/primitives/views.h"
#include "frit/passes/pass.h"

namespace frit::training {
namespace {

using aten::Widen;

struct Trained {
  Value parameter;
  const Hyperparameters* settings;
  Value gradient;
  // What the optimizer starts from: the parameter, after any write by the model itself.
  Value weight;
};

const Strings& NamesOf(Value parameter) { return frit::NamesOf(*parameter.producer()); }

bool Matches(const std::string& pattern, Value parameter) {
  return std::ranges::any_of(NamesOf(parameter), [&](const std::string& name) {
    return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  });
}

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

std::vector<Trained> ChooseParameters(const Module& module, const TrainingOptions& options) {
  Values parameters;
  for (const Op* op : module.body().ops()) {
    if (!op->Is(kParameter)) continue;
    Require(!NamesOf(op->result())[0].starts_with(kStatePrefix),
            "the program is a training step already");
    if (IsTrainable(*op) && IsFloat(op->result().dtype())) parameters.push_back(op->result());
  }
  Check(options.hyperparameters);
  for (const ParameterGroup& group : options.groups) {
    Check(group.hyperparameters);
    for (const std::string& pattern : group.patterns) {
      Require(std::ranges::any_of(parameters,
                                  [&](Value parameter) { return Matches(pattern, parameter); }),
              "no trainable parameter matches '", pattern, "'");
    }
  }
  std::vector<Trained> chosen;
  for (Value parameter : parameters) {
    const auto group = std::ranges::find_if(options.groups, [&](const ParameterGroup& each) {
      return std::ranges::any_of(
          each.patterns, [&](const std::string& pattern) { return Matches(pattern, parameter); });
    });
    if (group == options.groups.end()) {
      chosen.push_back({parameter, &options.hyperparameters});
    } else if (!group->is_frozen) {
      chosen.push_back({parameter, &group->hyperparameters});
    }
  }
  return chosen;
}

// The parameter's value after the forward pass. If the model assigns the parameter itself, that
// assignment is erased, since the optimizer's replaces it.
Value ValueAfterForward(Value parameter) {
  for (Op* user : parameter.users()) {
    if (!user->Is(kAssign) || user->operand(0) != parameter) continue;
    const Value assigned = user->operand(1);
    user->Erase();
    return assigned;
  }
  return parameter;
}

// Adds the optimizer's ops. Scalars are worked out in f64 and then rounded once, as PyTorch's are.
class Updater {
 public:
  Updater(Module& module, const TrainingOptions& options) : module_(module), options_(options) {
    learning_rate_ = module.body().AddInput({DType::kF64, {}}, std::string(kLearningRateInput));
    const Value count =
        Parameter(module, {std::string(kRunCount)}, Tensor::Full({DType::kI64, {}}, 0), false);
    const Value runs = count + 1;
    Assign(count, runs);
    step_ = Cast(Max(runs / options.accumulation_steps, 1), DType::kF64);
    if (options.accumulation_steps > 1) is_due_ = Equal(runs % options.accumulation_steps, 0);
  }

  void Update(std::vector<Trained>& all) {
    int64_t largest = 0;
    for (const Trained& each : all) largest = std::max(largest, each.parameter.type().num_bytes());
    zeros_ = Tensor::Full({DType::kU8, {largest}}, 0);
    for (Trained& each : all) each.gradient = Accumulated(each);
    if (options_.max_gradient_norm) Clip(all);
    for (Trained& each : all) {
      each.weight = ValueAfterForward(each.parameter);
      const bool is_sgd = options_.optimizer == Optimizer::kSgd;
      Commit(each.parameter, is_sgd ? Sgd(each) : Adam(each), each.weight);
    }
  }

 private:
  Value State(const Trained& owner, std::string_view kind) const {
    return Parameter(module_, {absl::StrCat(kStatePrefix, kind, "/", NamesOf(owner.parameter)[0])},
                     Tensor(owner.parameter.type(), zeros_.data(), zeros_.storage()), false);
  }

  void Commit(Value state, Value next, Value until_due = {}) const {
    next = Cast(next, state.dtype());
    Assign(state, is_due_ ? Select(is_due_, next, until_due ? until_due : state) : next);
  }

  Value Accumulated(const Trained& trained) const {
    const Value g = Widen(trained.gradient);
    if (!is_due_) return g;
    const Value so_far = State(trained, "gradient");
    const Value sum = Widen(so_far) + g;
    Assign(so_far, Cast(Select(is_due_, 0, sum), so_far.dtype()));
    return sum;
  }

  void Clip(std::vector<Trained>& all) const {
    Value squares = Fill(module_, {}, 0, DType::kF64);
    for (const Trained& each : all) {
      const Value g = each.gradient;
      squares = squares + Cast(ReduceSum(g * g, Iota(g.rank())), DType::kF64);
    }
    const Value scale = Min(*options_.max_gradient_norm / (Sqrt(squares) + 1e-6), 1);
    for (Trained& each : all) each.gradient = each.gradient * Cast(scale, each.gradient.dtype());
  }

  Value Sgd(const Trained& trained) const {
    const Hyperparameters& settings = *trained.settings;
    const Value weight = Widen(trained.weight);
    Value g = trained.gradient;
    if (settings.weight_decay.value_or(0) != 0) g = g + *settings.weight_decay * weight;
    if (settings.momentum != 0) {
      const Value state = State(trained, "momentum_buffer");
      // The first step is not dampened.
      const Value share = Select(Equal(step_, 1), ScalarLike(g, 1), 1 - settings.dampening);
      const Value velocity =
          Widen(state) * settings.momentum + (settings.dampening == 0 ? g : g * share);
      Commit(state, velocity);
      g = settings.nesterov ? g + settings.momentum * velocity : velocity;
    }
    return weight - Cast(learning_rate_ * settings.learning_rate_scale, g.dtype()) * g;
  }

  Value Adam(const Trained& trained) const {
    const Hyperparameters& settings = *trained.settings;
    const bool is_decoupled = options_.optimizer == Optimizer::kAdamW;
    const double decay = settings.weight_decay.value_or(is_decoupled ? 0.01 : 0);
    const Value rate = learning_rate_ * settings.learning_rate_scale;
    Value weight = Widen(trained.weight);
    Value g = trained.gradient;
    const auto rounded = [&](Value scalar) { return Cast(scalar, g.dtype()); };
    if (decay != 0 && is_decoupled) weight = weight * rounded(1 - rate * decay);
    if (decay != 0 && !is_decoupled) g = g + decay * weight;

    const Value first = State(trained, "exp_avg");
    const Value second = State(trained, "exp_avg_sq");
    const Value mean = Widen(first) + (g - Widen(first)) * (1 - settings.beta1);
    const Value square = Widen(second) * settings.beta2 + g * g * (1 - settings.beta2);
    Commit(first, mean);
    Commit(second, square);
    const Value step_size = rounded(rate / (1 - Pow(settings.beta1, step_)));
    const Value correction = rounded(1 / Sqrt(1 - Pow(settings.beta2, step_)));
    return weight - step_size * (mean / (Sqrt(square) * correction + settings.eps));
  }

  Module& module_;
  const TrainingOptions& options_;
  // Every optimizer state starts as a view of these zeros, so that the program does not hold a
  // tensor for each.
  Tensor zeros_;
  Value learning_rate_;
  // The number of this update, from 1.
  Value step_;
  // Whether this run ends an accumulation. Null if every run does.
  Value is_due_;
};

}  // namespace

absl::StatusOr<frontend::Program> BuildTrainingStep(frontend::Program model,
                                                    const TrainingOptions& options,
                                                    const Target& target) {
  return Guard([&] {
    Module& module = model.module();
    Require(options.accumulation_steps >= 1, "the number of accumulation steps must be at least 1");
    Require(options.max_gradient_norm.value_or(1) > 0, "the largest gradient norm must be above 0");
    Require(!module.output_names().empty(), "the model must return its loss");
    const Value loss = module.body().results()[0];
    Require(IsFloat(loss.dtype()) && loss.numel() == 1, "the model's first output, '",
            module.output_names()[0].name, "', must be its loss: one float, not ", loss);
    module.SetOutputs({loss}, {module.output_names()[0]});
    Assert(Less(Abs(loss), INFINITY), "the loss is not finite");

    std::vector<Trained> trained = ChooseParameters(module, options);
    Values parameters;
    for (const Trained& each : trained) parameters.push_back(each.parameter);
    const Value seed = Fill(module, loss.sizes(),
                            1 / static_cast<double>(options.accumulation_steps), loss.dtype());
    const Values gradients = frontend::Differentiate({loss}, {seed}, parameters);
    for (size_t index = 0; index < trained.size(); ++index)
      trained[index].gradient = gradients[index];
    // As in PyTorch, a parameter with no gradient does not decay either.
    std::erase_if(trained, [](const Trained& each) { return !each.gradient; });
    Require(!trained.empty(), "the loss depends on no trainable parameter");
    Updater(module, options).Update(trained);
    if (options.precision == Precision::kBf16)
      passes::GetPass("MixedPrecision").run(module, {.target = target});
    return std::move(model);
  });
}

}  // namespace frit::training
