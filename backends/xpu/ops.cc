#include "frit/backends/xpu/ops.h"

#include <algorithm>

#include "frit/ir/error.h"

namespace frit::xpu {
namespace {

// In the order of `Activation`, with the op that computes each.
constexpr std::pair<std::string_view, std::string_view> kActivations[] = {
    {"linear", "identity"},
    {"relu", "aten.relu.default"},
    {"relu6", "aten.relu6.default"},
    {"sigmoid", "aten.sigmoid.default"},
    {"tanh", "aten.tanh.default"},
    {"gelu", "aten.gelu.default"},
    {"leaky_relu", "aten.leaky_relu.default"},
    {"hard_swish", "aten.hardswish.default"},
    {"hard_sigmoid", "aten.hardsigmoid.default"},
    {"swish", "aten.silu.default"},
};

Value Wide(Value x) { return Cast(x, DType::kF64); }

Value F32Argument(const Op& op, const std::string& name, const std::vector<Shape>& shapes = {}) {
  const Value value = op[name].value();
  if (!value) return value;
  Require(value.dtype() == DType::kF32, "'", name, "' must be f32, not ", value.type());
  Require(shapes.empty() || std::ranges::count(shapes, value.shape()) > 0, "'", name,
          "' must have the shape ", shapes.empty() ? "" : ToString(shapes.back()), ", not be ",
          value.type());
  return value;
}

Value MaxOf(Value x) { return Reshape(Max(ReduceMax(Abs(x), Iota(x.rank())), 0), {1}); }

// Whole numbers in f64, in which their sums are exact, and the size of one step.
struct Quantised {
  Value steps;
  Value step;
};

Quantised Quantise(const Op& op, const std::string& name, double range) {
  const Value x = F32Argument(op, name);
  const Value given = F32Argument(op, name + "_max", {{1}});
  const Value max = Reshape(Wide(given ? given : MaxOf(x)), {});
  const Value steps = Min(Max(Unary(ScalarOp::kRound, Wide(x) * range / max), -range), range);
  // No integer stands for a NaN or an infinity, so a tensor that has one makes every result NaN.
  return {Select(Equal(max, 0), 0, steps), max / range + (max - max)};
}

Value WeightOf(const Op& op, int64_t rank) {
  const Value weight = op[WeightName(op)].value();
  Require(weight.rank() == rank && (weight.dtype() == DType::kI16 || weight.dtype() == DType::kI8),
          "'", WeightName(op), "' must be i16 or i8 with ", rank, " axes, not ", weight.type());
  return weight;
}

// `sums` has `trailing` axes after its channels.
Value Rescaled(const Op& op, Value sums, Value x_step, int64_t trailing) {
  const Value weight = op[WeightName(op)].value();
  const auto by_channel = [&](Value vector) {
    Shape shape(trailing + 1, 1);
    shape[0] = vector.num_elements();
    return Reshape(Wide(vector), shape);
  };
  const Value weight_max = F32Argument(op, WeightName(op) + "_max", {{1}, {weight.size(0)}});
  const Value y = sums * (x_step * (by_channel(weight_max) / RangeOf(weight.dtype())));
  const Value bias = F32Argument(op, "bias", {{weight.size(0)}});
  return bias ? y + by_channel(bias) : y;
}

Values Activated(const Op& op, Value y) {
  const Activation activation = ActivationOf(op);
  Arguments arguments = {Cast(y, DType::kF32)};
  if (activation == Activation::kLeakyRelu) arguments.push_back(op["slope"]);
  const Value out = Call(op.module(), kActivations[static_cast<int>(activation)].second, arguments);
  return {out, MaxOf(out)};
}

Values DecomposeFc(const Op& op) {
  const Value weight = WeightOf(op, 2);
  const Quantised x = Quantise(op, "x", RangeOf(weight.dtype()));
  Require(x.steps.rank() >= 2, "'x' needs rows and columns, not ", op["x"].value().type());
  return Activated(op, Rescaled(op, Matmul(x.steps, Wide(weight), false, true), x.step, 0));
}

Values DecomposeConv2d(const Op& op) {
  const Value filter = WeightOf(op, 4);
  const double range = RangeOf(filter.dtype());
  const Quantised x = Quantise(op, "x", range);
  const Window window{.stride = op["stride"].ints(),
                      .pad_before = op["pad_before"].ints(),
                      .pad_after = op["pad_after"].ints(),
                      .dilation = op["dilation"].ints()};
  const Value y =
      Rescaled(op, Conv2d(x.steps, Wide(filter), window, op["groups"].integer()), x.step, 2);
  if (!F32Argument(op, "branch", {y.shape()})) {
    Require(op["branch_max"].is_none(), "there is a 'branch_max' and no 'branch'");
    return Activated(op, y);
  }
  const Quantised branch = Quantise(op, "branch", range);
  return Activated(op, y + branch.steps * branch.step);
}

const bool kRegistered =
    RegisterOp({.schema = "fc_xpu(Tensor x, Tensor? x_max=None, Tensor w, Tensor w_max, "
                          "Tensor? bias=None, str activation='linear', float slope=0)",
                .decompose = DecomposeFc}) &&
    RegisterOp({.schema = "conv2d_xpu(Tensor x, Tensor? x_max=None, Tensor filter, "
                          "Tensor filter_max, Tensor? bias=None, Tensor? branch=None, "
                          "Tensor? branch_max=None, int groups=1, int[] stride=[1,1], "
                          "int[] pad_before=[0,0], int[] pad_after=[0,0], int[] dilation=[1,1], "
                          "str activation='linear', float slope=0)",
                .decompose = DecomposeConv2d}) &&
    RegisterOp({.schema = "find_max_xpu(Tensor x)",
                .decompose = [](const Op& op) { return Values{MaxOf(F32Argument(op, "x"))}; }});

}  // namespace

std::string WeightName(const Op& fused) { return fused.def().name() == kFc ? "w" : "filter"; }

Activation ActivationOf(const Op& fused) {
  const std::string& name = fused["activation"].string();
  const auto* found =
      std::ranges::find_if(kActivations, [&](const auto& entry) { return entry.first == name; });
  Require(found != std::end(kActivations), "unknown activation '", name, "'");
  return static_cast<Activation>(found - kActivations);
}

DType WeightDType(std::string_view arch) {
  Require(arch.empty() || arch == "int16" || arch == "int8", "unknown arch '", arch,
          "' for the XPU; it takes int16 or int8");
  return arch == "int8" ? DType::kI8 : DType::kI16;
}

}  // namespace frit::xpu
