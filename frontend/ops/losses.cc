// Loss functions.

#include "frit/frontend/ops/losses.h"

#include <numbers>

#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

enum Reduction : uint8_t { kNone, kMean, kSum };

Reduction ReductionOf(const Op& op) {
  const int64_t code = op["reduction"].integer();
  Require(code >= kNone && code <= kSum, "'reduction' must be 0 (none), 1 (mean) or 2 (sum)");
  return static_cast<Reduction>(code);
}

Value Total(Value x) { return Sum(x, Iota(x.rank())); }

Value Weighted(Value x, Value weight) { return weight ? x * Cast(weight, x.dtype()) : x; }

// A loss that compares `self` with `target` element by element.
template <Value (*kLoss)(Value, Value, const Op&)>
Value Elementwise(const Op& op) {
  return ApplyPromoted(op, kFloating, [](Value x, Value target, const Op& loss) {
    return Reduced(loss, Weighted(kLoss(x, target, loss), Optional(loss, "weight").value()));
  });
}

// PyTorch computes these losses in place, so the result has the dtype of operand `kOperand`.
template <int kOperand, Value (*kLoss)(Value, Value, const Op&)>
Value InDTypeOf(const Op& op) {
  return Cast(Elementwise<kLoss>(op), RequireFloat(op.operand(kOperand)).dtype());
}

Value SquaredError(Value x, Value target, const Op&) { return Power(x - target, 2); }
Value AbsoluteError(Value x, Value target, const Op&) { return Abs(x - target); }

// For two integer tensors PyTorch gives an integer or an error, depending on the reduction.
Value L1(const Op& op) {
  if (!IsFloat(op.operand(1).dtype())) RequireFloat(op.operand(0));
  return Elementwise<AbsoluteError>(op);
}

// The square of an infinite error would give a NaN gradient, though it is not selected.
Value HalfSquareBelow(Value error, double limit) {
  const Value small = Select(Less(error, limit), error, 0);
  return 0.5 * small * small;
}

Value SmoothL1(Value x, Value target, const Op& op) {
  const double beta = op["beta"].real();
  Require(beta >= 0, "'beta' must not be negative");
  const Value error = Abs(x - target);
  if (beta == 0) return error;
  return Select(Less(error, beta), HalfSquareBelow(error, beta) / beta, error - 0.5 * beta);
}

Value Huber(Value x, Value target, const Op& op) {
  const double delta = op["delta"].real();
  Require(delta > 0, "'delta' must be positive");
  const Value error = Abs(x - target);
  return Select(Less(error, delta), HalfSquareBelow(error, delta), delta * (error - 0.5 * delta));
}

Value BinaryCrossEntropy(Value p, Value target, const Op& op) {
  RequireFloat(op["self"].value());
  Assert(GreaterEqual(Min(p, target), 0) & LessEqual(Max(p, target), 1),
         "binary_cross_entropy: the input and the target must be from 0 to 1");
  constexpr double kLeastLog = -100;
  return (target - 1) * Max(Log1p(-p), kLeastLog) - target * Max(Log(p), kLeastLog);
}

Value BinaryCrossEntropyWithLogits(Value x, Value target, const Op& op) {
  Value log_p = LogSigmoid(x);
  if (const Value boost = AsTensor(op.module(), op["pos_weight"], x.dtype())) {
    log_p = log_p * ((boost - 1) * target + 1);
  }
  return (1 - target) * x - log_p;
}

Value KlDivergence(Value log_q, Value target, const Op& op) {
  if (Flag(op, "log_target")) return Exp(target) * (target - log_q);
  return XLogY(target, target) - target * log_q;
}

Value PoissonLoss(Value x, Value target, const Op& op) {
  Value losses =
      Flag(op, "log_input") ? Exp(x) - target * x : x - target * Log(x + op["eps"].real());
  if (Flag(op, "full")) {
    const Value stirling = target * Log(target) - target + 0.5 * Log(2 * std::numbers::pi * target);
    losses = losses + Select(LessEqual(target, 1), 0, stirling);
  }
  return Reduced(op, losses);
}

int64_t ClassAxis(Value x) {
  Require(x.rank() >= 1, "needs an axis of classes");
  return x.rank() == 1 ? 0 : 1;
}

Value WeightedByClass(const Op& op, Value x) {
  const Value weight = op["weight"].value();
  return weight ? Weighted(x, Along(weight, ClassAxis(x), x.rank())) : x;
}

struct ClassLosses {
  Value losses;
  Value total_weight;
};

ClassLosses NegativeLogLikelihoods(const Op& op, Value log_p, double smoothing = 0) {
  const int64_t axis = ClassAxis(log_p);
  Value target = Cast(op["target"].value(), DType::kI64);
  const Sizes shape = Spliced(log_p.sizes(), axis, axis + 1, {});
  Require(IsInteger(op["target"].value().dtype()) &&
              (target.sizes() == shape || (shape.empty() && target.sizes() == Sizes{1})),
          "the target must be integers of shape ", ToString(shape), ", not ", op["target"].value());
  target = Reshape(target, shape);
  const Value counts = NotEqual(target, op["ignore_index"].size());
  const Value classes = Select(counts, target, 0);
  // An ignored target must not read the first class's weight, which may be infinite.
  Value weight = op["weight"].value();
  if (weight) weight = Select(counts, Gather(weight, {classes}, {0}), 0);
  Value picked = Weighted(
      Reshape(Call(op.module(), "pick", {log_p, Unsqueeze(classes, axis), axis}), shape), weight);
  if (smoothing != 0) {
    picked = picked * (1 - smoothing) + Mean(WeightedByClass(op, log_p), {axis}) * smoothing;
  }
  return {Select(counts, -picked, 0), Total(Weighted(Cast(counts, log_p.dtype()), weight))};
}

Values NllLoss(const Op& op) {
  const Value x = RequireFloat(op["self"].value());
  const auto [losses, total_weight] = NegativeLogLikelihoods(op, Widen(x));
  const bool has_total = ReductionOf(op) != kNone || x.rank() == 1;
  return {Cast(Reduced(op, losses, total_weight), x.dtype()),
          has_total ? Cast(total_weight, x.dtype()) : ScalarLike(x, 0)};
}

Value CrossEntropy(const Op& op) {
  const Value x = RequireFloat(op["self"].value());
  const int64_t axis = ClassAxis(x);
  const Value log_p = LogSoftmax(Widen(x), {axis});
  const double smoothing = op["label_smoothing"].real();
  Require(smoothing >= 0 && smoothing <= 1, "'label_smoothing' must be from 0 to 1");
  if (!IsFloat(op["target"].value().dtype())) {
    const auto [losses, total_weight] = NegativeLogLikelihoods(op, log_p, smoothing);
    return Cast(Reduced(op, losses, total_weight), x.dtype());
  }
  Value target = Cast(op["target"].value(), log_p.dtype());
  Require(target.sizes() == x.sizes(), "probabilities ", target, " do not fit ", x);
  if (smoothing != 0) {
    target = target * (1 - smoothing) +
             ScalarFromSize(target, x.dim(axis), [&](auto classes) { return smoothing / classes; });
  }
  return Cast(Reduced(op, -Sum(WeightedByClass(op, log_p * target), {axis})),
              ResultType({x, op["target"]}));
}

void DefineLoss(std::string_view name, std::string_view parameters,
                const Decomposition& decomposition) {
  Define(absl::StrCat(name, "(Tensor self, Tensor target, ", parameters, ")"), decomposition,
         kPrefersF32);
}

const bool kRegistered = [] {
  DefineLoss("mse_loss.default", "int reduction=1", Elementwise<SquaredError>);
  DefineLoss("l1_loss.default", "int reduction=1", L1);
  DefineLoss("smooth_l1_loss.default", "int reduction=1, float beta=1.0", Elementwise<SmoothL1>);
  DefineLoss("huber_loss.default", "int reduction=1, float delta=1.0", InDTypeOf<0, Huber>);
  DefineLoss("kl_div.default", "int reduction=1, bool log_target=False", Elementwise<KlDivergence>);
  DefineLoss("binary_cross_entropy.default", "Tensor? weight=None, int reduction=1",
             Elementwise<BinaryCrossEntropy>);
  DefineLoss("binary_cross_entropy_with_logits.default",
             "Tensor? weight=None, Tensor? pos_weight=None, int reduction=1",
             InDTypeOf<1, BinaryCrossEntropyWithLogits>);
  Define(
      "poisson_nll_loss.default(Tensor input, Tensor target, bool log_input, bool full, float eps, "
      "int reduction)",
      [](const Op& op) { return ApplyPromoted(op, kFloating, PoissonLoss); }, kPrefersF32);
  DefineLoss("nll_loss.default|nll_loss_nd.default",
             "Tensor? weight=None, int reduction=1, int ignore_index=-100",
             [](const Op& op) { return NllLoss(op)[0]; });
  DefineLoss("nll_loss_forward.default", "Tensor? weight, int reduction, int ignore_index",
             NllLoss);
  DefineLoss(
      "cross_entropy_loss.default",
      "Tensor? weight=None, int reduction=1, int ignore_index=-100, float label_smoothing=0.0",
      CrossEntropy);
  return true;
}();

}  // namespace

Value Reduced(const Op& op, Value losses, Value total_weight) {
  if (ReductionOf(op) == kNone) return losses;
  if (ReductionOf(op) == kSum) return Total(losses);
  return total_weight ? Total(losses) / total_weight : Mean(losses, Iota(losses.rank()));
}

}  // namespace frit::aten
