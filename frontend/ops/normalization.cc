// Layer, RMS, group, instance, batch and weight norms.

#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

// Statistics keep the reduced axes.
struct Standardized {
  Value result;
  Value mean;
  Value variance;
  Value rstd;
};

Standardized Standardize(Value x, const Ints& axes, double eps, bool squares_in_f64 = false) {
  const Op& op = x.module().Create(GetOp("standardize"), {x, axes, eps, squares_in_f64});
  return {op.result(0), op.result(1), op.result(2), op.result(3)};
}

Value WideInput(const Op& op) { return Widen(RequireFloat(op["input"].value())); }
Value LikeInput(const Op& op, Value x) { return Cast(x, op["input"].value().dtype()); }

// Unlike its other norms, PyTorch's batch and instance norms of f32 sum their squares in f64.
Standardized StandardizeChannels(const Op& op, Value x, const Ints& axes) {
  return Standardize(x, axes, op["eps"].real(), op["input"].value().dtype() == DType::kF32);
}

// The statistics that a layer or batch norm also returns have no gradient. A group norm's do.
Values WithDetachedStatistics(Values results) {
  for (int index : {1, 2}) results[index] = Detached(results[index]);
  return results;
}

// A weight, bias or statistic in op-math, as `shape`. Null if it is absent.
Value Coefficient(const Op& op, std::string_view name, const Sizes& shape) {
  const Value value = Optional(op, name).value();
  if (!value) return value;
  Require(value.numel() == NumElements(shape), "'", name, "' must have ", NumElements(shape),
          " elements, not be ", value);
  return Reshape(Cast(value, OpMath(op["input"].value().dtype())), shape);
}

Value Affine(const Op& op, Value x, const Sizes& shape) {
  if (const Value weight = Coefficient(op, "weight", shape)) x = x * weight;
  if (const Value bias = Coefficient(op, "bias", shape)) x = x + bias;
  return LikeInput(op, x);
}

Ints NormalizedAxes(const Op& op) {
  const Value x = op["input"].value();
  const Sizes shape = op["normalized_shape"].sizes();
  const int64_t first = x.rank() - std::ssize(shape);
  Require(!shape.empty() && first >= 0 && Spliced(x.sizes(), 0, first, {}) == shape, x,
          " does not end in the normalized shape ", ToString(shape));
  return Range(first, x.rank());
}

Values LayerNorm(const Op& op) {
  const Standardized x = Standardize(WideInput(op), NormalizedAxes(op), op["eps"].real());
  return {Affine(op, x.result, op["normalized_shape"].sizes()), LikeInput(op, x.mean),
          LikeInput(op, x.rstd)};
}

Value RmsNorm(const Op& op) {
  const Value x = WideInput(op);
  const double machine_eps = x.dtype() == DType::kF64 ? std::numeric_limits<double>::epsilon()
                                                      : std::numeric_limits<float>::epsilon();
  const double eps = op["eps"].is_none() ? machine_eps : op["eps"].real();
  return Affine(op, x * Rsqrt(Mean(x * x, NormalizedAxes(op), kKeepDims) + eps),
                op["normalized_shape"].sizes());
}

Values GroupNorm(const Op& op, int64_t groups) {
  const Value x = WideInput(op);
  Require(x.rank() >= 2 && groups >= 1 && x.dim(1) % groups == 0, "the channels of ", x,
          " do not form ", groups, " groups");
  const Size channels = x.dim(1) / groups;
  const Value grouped = Reshape(x, {x.dim(0), groups, channels, CountOver(x, Range(2, x.rank()))});
  const Standardized y = Standardize(grouped, {2, 3}, op["eps"].real());
  return {Reshape(Affine(op, y.result, {1, groups, channels, 1}), x.sizes()),
          LikeInput(op, Reshape(y.mean, {x.dim(0), groups})),
          LikeInput(op, Reshape(y.rstd, {x.dim(0), groups}))};
}

Sizes ChannelShape(Value x) {
  Require(x.rank() >= 2, "needs a batch and channels, not ", x);
  return Spliced(Sizes(x.rank(), 1), 1, 2, {x.dim(1)});
}

// One multiplication and one addition for each element.
Value NormalizeByRunningStatistics(const Op& op) {
  const Value x = WideInput(op);
  const Sizes shape = ChannelShape(x);
  const Value mean = Coefficient(op, "running_mean", shape);
  const Value variance = Coefficient(op, "running_var", shape);
  Require(mean && variance, "needs the running statistics unless it is training");
  Value scale = Rsqrt(variance + op["eps"].real());
  if (const Value weight = Coefficient(op, "weight", shape)) scale = scale * weight;
  const Value bias = Coefficient(op, "bias", shape);
  return LikeInput(op, x * scale + (bias ? bias - mean * scale : -(mean * scale)));
}

// The result, the batch's mean and reciprocal deviation, and the next running statistics.
Values BatchNorm(const Op& op) {
  const Value running_mean = Optional(op, "running_mean").value();
  const Value running_var = Optional(op, "running_var").value();
  if (!Flag(op, "training")) {
    const Value unused = Fill(op.module(), {0}, 0, op["input"].value().dtype());
    return {NormalizeByRunningStatistics(op), unused, unused, running_mean, running_var};
  }
  const Value x = WideInput(op);
  const Sizes shape = ChannelShape(x);
  const Ints axes = OtherAxes({1}, x.rank());
  const Standardized y = StandardizeChannels(op, x, axes);
  const auto updated = [&](Value running, Value observed, bool unbiased) {
    if (!running) return running;
    Require(running.sizes() == Sizes{x.dim(1)},
            "a running statistic needs one element for each channel");
    const double momentum = op["momentum"].real();
    const auto corrected = [&](auto count) { return momentum * (count / (count - 1)); };
    const Value share =
        unbiased ? ScalarFromSize(x, CountOver(x, axes), corrected) : ScalarLike(x, momentum);
    return Cast(Cast(running, x.dtype()) * (1 - momentum) + Flatten(observed) * share,
                running.dtype());
  };
  return {Affine(op, y.result, shape), LikeInput(op, Flatten(y.mean)),
          LikeInput(op, Flatten(y.rstd)), updated(running_mean, y.mean, /*unbiased=*/false),
          updated(running_var, y.variance, /*unbiased=*/true)};
}

Values NativeBatchNorm(const Op& op) {
  const Values results = BatchNorm(op);
  return WithDetachedStatistics({results[0], results[1], results[2]});
}

Value InstanceNorm(const Op& op) {
  if (!Flag(op, "use_input_stats")) return NormalizeByRunningStatistics(op);
  if (!op["running_mean"].is_none()) {
    Unsupported("cannot update running statistics; call run_decompositions() before saving");
  }
  const Value x = WideInput(op);
  const Sizes shape = ChannelShape(x);
  return Affine(op, StandardizeChannels(op, x, Range(2, x.rank())).result, shape);
}

Values WeightNorm(const Op& op) {
  const Value v = Widen(RequireFloat(op["v"].value()));
  // Here -1 means no axis, not the last.
  const Ints kept = op["dim"].integer() == -1 ? Ints() : AxesOf(v, {op["dim"].integer()});
  const Value norm = VectorNorm(v, 2, OtherAxes(kept, v.rank()), kKeepDims);
  // PyTorch broadcasts another shape for some axes, and reads it as a flat list for others.
  const Value g = op["g"].value();
  Require(g.sizes() == norm.sizes() || (g.rank() == 0 && kept.empty()), "'g' must be ",
          ToString(norm.sizes()), ", not ", ToString(g.sizes()));
  return {Cast(v * (Widen(g) / norm), op["v"].value().dtype()), norm};
}

Value CosineSimilarity(Value x, Value y, const Op& op) {
  const Sizes shape = BroadcastShapes(x.sizes(), y.sizes());
  x = BroadcastTo(x, shape);
  y = BroadcastTo(y, shape);
  const Ints axes = ReducedAxes(x, op["dim"]);
  const double eps = op["eps"].real();
  Require(eps >= 0, "'eps' must not be negative");
  const auto unit = [&](Value v) {
    const Value norm = VectorNorm(v, 2, axes, kKeepDims);
    // As in PyTorch, the gradient ignores the lower bound.
    return v / Select(Less(norm, eps), eps + (norm - Detached(norm)), norm);
  };
  return Sum(unit(x) * unit(y), axes);
}

void DefineNorm(std::string_view name, std::string_view parameters,
                const Decomposition& decomposition, uint32_t traits = 0) {
  Define(absl::StrCat(name, "(Tensor input, ", parameters, ")"), decomposition,
         kPrefersF32 | traits);
}

const bool kRegistered = [] {
  DefineNorm("layer_norm.default",
             "int[] normalized_shape, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, "
             "bool cudnn_enable=True",
             [](const Op& op) { return LayerNorm(op)[0]; });
  DefineNorm("native_layer_norm.default",
             "int[] normalized_shape, Tensor? weight, Tensor? bias, float eps",
             [](const Op& op) { return WithDetachedStatistics(LayerNorm(op)); });
  DefineNorm("rms_norm.default", "int[] normalized_shape, Tensor? weight=None, float? eps=None",
             RmsNorm);
  DefineNorm("group_norm.default",
             "int num_groups, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, "
             "bool cudnn_enabled=True",
             [](const Op& op) { return GroupNorm(op, op["num_groups"].integer())[0]; });
  DefineNorm("native_group_norm.default",
             "Tensor? weight, Tensor? bias, int N, int C, int HxW, int group, float eps",
             [](const Op& op) { return GroupNorm(op, op["group"].integer()); });
  DefineNorm("instance_norm.default",
             "Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? running_var, "
             "bool use_input_stats, float momentum, float eps, bool cudnn_enabled",
             InstanceNorm);
  DefineNorm(
      "batch_norm.default",
      "Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? running_var, "
      "bool training, float momentum, float eps, bool cudnn_enabled",
      [](const Op& op) { return BatchNorm(op)[0]; }, kIsBatchNorm);
  DefineNorm("native_batch_norm.default|_native_batch_norm_legit.default",
             "Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? running_var, "
             "bool training, float momentum, float eps",
             NativeBatchNorm, kIsBatchNorm);
  DefineNorm("_native_batch_norm_legit.no_stats",
             "Tensor? weight, Tensor? bias, bool training, float momentum, float eps",
             NativeBatchNorm, kIsBatchNorm);
  DefineNorm("_native_batch_norm_legit_no_training.default",
             "Tensor? weight, Tensor? bias, Tensor running_mean, Tensor running_var, "
             "float momentum, float eps",
             NativeBatchNorm, kIsBatchNorm);
  DefineNorm(
      "_native_batch_norm_legit_functional.default",
      "Tensor? weight, Tensor? bias, Tensor running_mean, Tensor running_var, "
      "bool training, float momentum, float eps",
      [](const Op& op) { return WithDetachedStatistics(BatchNorm(op)); }, kIsBatchNorm);
  Define(
      "_weight_norm.default(Tensor v, Tensor g, int dim=0)",
      [](const Op& op) { return WeightNorm(op)[0]; }, kPrefersF32);
  Define("_weight_norm_interface.default(Tensor v, Tensor g, int dim=0)", WeightNorm, kPrefersF32);
  Define(
      "cosine_similarity.default(Tensor x1, Tensor x2, int dim=1, float eps=1e-08)",
      [](const Op& op) { return ApplyPromoted(op, kFloating, CosineSimilarity); }, kPrefersF32);
  return true;
}();

}  // namespace
}  // namespace frit::aten
