#include "frit/training/optimizers.h"

#include <algorithm>

#include "frit/frontend/ops/define.h"
#include "frit/ir/primitives/views.h"
#include "frit/training/editing.h"

namespace frit::training {
namespace {

using aten::Widen;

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
  Updater(Module& module, const TrainingOptions& options, const DataParallel& ranks)
      : module_(module), options_(options), ranks_(ranks) {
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
    Values rows;
    for (const Trained& each : all) {
      const Value weight = ranks_.ShardOf(ValueAfterForward(each.parameter));
      const bool is_sgd = options_.optimizer == Optimizer::kSgd;
      const Value next =
          IfDue(is_sgd ? Sgd(each, Widen(weight)) : Adam(each, Widen(weight)), weight);
      ranks_.is_sharded() ? rows.push_back(ranks_.Gathered(next)) : Assign(each.parameter, next);
    }
    // Only now, so that each exchange runs beside the later updates.
    for (size_t index = 0; index < rows.size(); ++index)
      Assign(all[index].parameter, FromRows(rows[index], all[index].parameter.sizes()));
  }

 private:
  Value State(const Trained& owner, std::string_view kind) const {
    return Parameter(
        module_, {absl::StrCat(kStatePrefix, kind, "/", NamesOf(*owner.parameter.producer())[0])},
        Tensor({owner.parameter.dtype(), owner.gradient.shape()}, zeros_.data(), zeros_.storage()),
        false);
  }

  Value IfDue(Value next, Value present) const {
    next = Cast(next, present.dtype());
    return is_due_ ? Select(is_due_, next, present) : next;
  }

  void Commit(Value state, Value next) const { Assign(state, IfDue(next, state)); }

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
    const Value scale =
        Min(*options_.max_gradient_norm / (Sqrt(ranks_.SumOverShards(squares)) + 1e-6), 1);
    for (Trained& each : all) each.gradient = each.gradient * Cast(scale, each.gradient.dtype());
  }

  Value Sgd(const Trained& trained, Value weight) const {
    const Hyperparameters& settings = trained.settings;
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

  Value Adam(const Trained& trained, Value weight) const {
    const Hyperparameters& settings = trained.settings;
    const bool is_decoupled = options_.optimizer == Optimizer::kAdamW;
    const double decay = settings.weight_decay.value_or(is_decoupled ? 0.01 : 0);
    const Value rate = learning_rate_ * settings.learning_rate_scale;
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
  const DataParallel& ranks_;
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

void AddOptimizer(Module& module, const TrainingOptions& options, const DataParallel& ranks,
                  std::vector<Trained> trained) {
  Updater updater(module, options, ranks);
  if (options.optimizer != Optimizer::kNone) return updater.Update(trained);
  Values outputs = module.body().results();
  std::vector<OutputName> names = module.output_names();
  for (const Trained& each : trained) {
    KeepAsState(each.parameter);
    outputs.push_back(Cast(each.gradient, each.parameter.dtype()));
    names.push_back({absl::StrCat(kGradientPrefix, NamesOf(*each.parameter.producer())[0])});
  }
  module.SetOutputs(std::move(outputs), std::move(names));
}

}  // namespace frit::training
