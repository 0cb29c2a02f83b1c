#include "frit/backends/gemm/ops.h"

#include "frit/ir/error.h"

namespace frit::gemm {
namespace {

constexpr std::string_view kProductParameters =
    "bool transpose_x=False, bool transpose_y=False, float alpha=1, int[] out_axes=[], "
    "int[] x_shape=[], int[] x_strides=[], int x_offset=0, "
    "int[] y_shape=[], int[] y_strides=[], int y_offset=0";

bool Takes(const Op& op, std::string_view parameter) {
  return op.def().schema.Find(parameter) >= 0;
}

Gemm::Factor FactorOf(const Op& op, const std::string& name) {
  const auto [value, view] = ViewedOperandOf(op, name);
  return {value, view, op["transpose_" + name].boolean()};
}

void AppendFactor(const Gemm::Factor& factor, const std::string& name, NamedArguments& arguments) {
  AppendArguments(ViewedOperand{factor.value, factor.view}, name, arguments);
  arguments.emplace_back("transpose_" + name, factor.transpose);
}

Value Viewed(const Gemm::Factor& factor) {
  return factor.view ? CopyOfView(factor.value, *factor.view) : factor.value;
}

Value PlusAddend(Value sum, Value addend) {
  const Value result = sum + addend;
  Require(result.symbolic_type() == sum.symbolic_type(), "cannot broadcast ", addend, " to ", sum);
  return result;
}

Value Decompose(const Gemm& gemm) {
  const DType dtype = gemm.x.value.dtype();
  Require(HoldsEveryValueOf(dtype, gemm.y.value.dtype()), "cannot multiply ", gemm.x.value, " by ",
          gemm.y.value);
  Require(gemm.beta != 0, "beta cannot be 0: leave out the bias");
  const Value x = Viewed(gemm.x);
  Value sum =
      Matmul(x, Cast(Viewed(gemm.y), dtype), gemm.x.transpose, gemm.y.transpose, gemm.alpha);
  if (gemm.bias) sum = PlusAddend(sum, gemm.beta == 1 ? gemm.bias : gemm.bias * gemm.beta);
  if (gemm.residual) sum = PlusAddend(sum, gemm.residual);
  const Value result = Activate(gemm.activation, sum);
  return gemm.out_axes.empty() ? result : Transpose(result, gemm.out_axes);
}

Values DecomposeGemm(const Op& op) {
  Values results;
  for (const Gemm& gemm : GemmsOf(op)) results.push_back(Decompose(gemm));
  return results;
}

Values DecomposeConvolution(const Op& op) {
  const auto [x, weight, window, groups, bias, residual, activation] = ConvolutionOf(op);
  Value sum = Conv2d(x, weight, window, groups);
  if (bias) {
    Require(bias.sizes() == Sizes{weight.dim(0)}, "the bias needs one element for each channel");
    sum = sum + (window.channels_last ? bias : Reshape(bias, {bias.dim(0), 1, 1}));
  }
  if (residual) {
    Require(residual.symbolic_type() == sum.symbolic_type(), "the residual must be ", sum);
    sum = sum + residual;
  }
  return {Activate(activation, sum)};
}

const bool kRegistered[] = {
    RegisterOp(
        {.schema = absl::StrCat(kCublasMatmul, "(Tensor x, Tensor y, ", kProductParameters, ")"),
         .traits = kMultipliesMatrices,
         .decompose = DecomposeGemm}),
    RegisterOp({.schema = absl::StrCat(
                    kCublasGemm, "(Tensor x, Tensor y, Tensor? bias=None, Tensor? residual=None, ",
                    kProductParameters, ", float beta=1, ", kActivationParameters, ")"),
                .traits = kMultipliesMatrices,
                .decompose = DecomposeGemm}),
    RegisterOp({.schema = absl::StrCat(
                    kGroupedMatmul,
                    "(Tensor[] xs, Tensor[] ys, Tensor?[] biases, bool transpose_x=False, "
                    "bool transpose_y=False, float alpha=1, float beta=1, ",
                    kActivationParameters, ")"),
                .traits = kMultipliesMatrices,
                .decompose = DecomposeGemm}),
    RegisterOp({.schema = absl::StrCat(
                    kFusedConv2d,
                    "(Tensor x, Tensor weight, Tensor? bias=None, Tensor? residual=None, "
                    "int groups=1, int[] stride=[1,1], int[] pad_before=[0,0], "
                    "int[] pad_after=[0,0], int[] dilation=[1,1], bool channels_last=False, ",
                    kActivationParameters, ")"),
                .traits = kConvolves,
                .decompose = DecomposeConvolution}),
};

}  // namespace

Gemm GemmOf(const Op& op) {
  Gemm gemm{.x = FactorOf(op, "x"),
            .y = FactorOf(op, "y"),
            .alpha = op["alpha"].real(),
            .activation = ActivationOf(op)};
  if (Takes(op, "out_axes")) gemm.out_axes = op["out_axes"].ints();
  for (int64_t axis : gemm.out_axes) Require(axis >= 0, "out_axes cannot be negative");
  if (Takes(op, "bias")) {
    gemm.bias = op["bias"].value();
    gemm.residual = op["residual"].value();
    gemm.beta = op["beta"].real();
  }
  return gemm;
}

std::vector<Gemm> GemmsOf(const Op& op) {
  if (op.def().name() != kGroupedMatmul) return {GemmOf(op)};
  const Values& xs = op["xs"].values();
  const Values& ys = op["ys"].values();
  const Values& biases = op["biases"].values();
  Require(ys.size() == xs.size() && biases.size() == xs.size(), "the three lists differ in length");
  std::vector<Gemm> gemms;
  for (size_t index = 0; index < xs.size(); ++index) {
    gemms.push_back({.x = {.value = xs[index], .transpose = op["transpose_x"].boolean()},
                     .y = {.value = ys[index], .transpose = op["transpose_y"].boolean()},
                     .alpha = op["alpha"].real(),
                     .bias = biases[index],
                     .beta = op["beta"].real(),
                     .activation = ActivationOf(op)});
  }
  return gemms;
}

Op& Create(const Gemm& gemm) {
  NamedArguments arguments = {{"alpha", gemm.alpha}, {"out_axes", gemm.out_axes}};
  AppendFactor(gemm.x, "x", arguments);
  AppendFactor(gemm.y, "y", arguments);
  const bool has_epilogue = gemm.bias || gemm.residual || gemm.activation.kind != Activation::kNone;
  if (has_epilogue) {
    arguments.insert(arguments.end(),
                     {{"bias", gemm.bias}, {"residual", gemm.residual}, {"beta", gemm.beta}});
    AppendArguments(gemm.activation, arguments);
  }
  return gemm.x.value.module().CreateByName(has_epilogue ? kCublasGemm : kCublasMatmul,
                                            std::move(arguments));
}

Convolution ConvolutionOf(const Op& op) {
  const bool is_fused = Takes(op, "bias");
  return {.x = op.operand(0),
          .weight = op.operand(1),
          .window = WindowOf(op),
          .groups = op["groups"].integer(),
          .bias = is_fused ? op["bias"].value() : Value(),
          .residual = is_fused ? op["residual"].value() : Value(),
          .activation = ActivationOf(op)};
}

Op& Create(const Convolution& convolution) {
  const Window& window = convolution.window;
  NamedArguments arguments = {{"x", convolution.x},
                              {"weight", convolution.weight},
                              {"bias", convolution.bias},
                              {"residual", convolution.residual},
                              {"groups", convolution.groups},
                              {"stride", window.stride},
                              {"pad_before", window.pad_before},
                              {"pad_after", window.pad_after},
                              {"dilation", window.dilation},
                              {"channels_last", window.channels_last}};
  AppendArguments(convolution.activation, arguments);
  return convolution.x.module().CreateByName(kFusedConv2d, std::move(arguments));
}

}  // namespace frit::gemm
