// ATen's `_backward` ops, which PyTorch's own autograd puts into the graphs that it traces.

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "frit/frontend/autodiff/rules.h"
#include "frit/frontend/ops/copying.h"
#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

// Differentiates the op named `forward`, which reads `sources`, and returns the gradient of each
// source given `grad`. That op's other arguments are `arguments`, and those of `op` that have the
// same names.
Values Pullback(const Op& op, std::string_view forward, Value grad, const NamedArguments& sources,
                NamedArguments arguments = {}) {
  Module scratch;
  Copies outer;
  const auto mirrored = [&](Value value) {
    const Value input = scratch.body().AddInput(value.symbolic_type());
    outer[input] = value;
    return input;
  };
  Values varied;
  for (const auto& [name, source] : sources) {
    arguments.emplace_back(name, varied.emplace_back(mirrored(source.value())));
  }
  for (const Schema::Parameter& parameter : GetOp(forward).schema.parameters()) {
    const Argument& given = Optional(op, parameter.name);
    if (given.is_none() ||
        std::ranges::count(sources, parameter.name, &NamedArguments::value_type::first) > 0)
      continue;
    arguments.emplace_back(parameter.name, given.Is<Value>() ? mirrored(given.value()) : given);
  }
  const Value y = scratch.CreateByName(forward, std::move(arguments)).result();
  Require(grad.symbolic_type() == y.symbolic_type(), "the gradient must be ", y, ", not ", grad);
  Values gradients = frontend::Differentiate({y}, {mirrored(grad)}, varied);
  for (size_t index = 0; index < varied.size(); ++index) {
    if (!gradients[index]) gradients[index] = frontend::ZerosLike(varied[index]);
  }
  CopyOps(OpsNeededFor(scratch.body(), gradients), op.module(), outer);
  return CopiesOf(gradients, outer);
}

// A placeholder for a result that the op's `output_mask` leaves out.
Value Unwanted(const Op& op) { return Fill(op.module(), {0}, 0, op.operand(0).dtype()); }

Values Masked(const Op& op, Values gradients) {
  const Ints& mask = op["output_mask"].ints();
  Require(mask.size() == gradients.size(), "'output_mask' needs ", gradients.size(), " entries");
  for (size_t index = 0; index < mask.size(); ++index) {
    if (mask[index] == 0) gradients[index] = Unwanted(op);
  }
  return gradients;
}

template <int kCount>
Values AveragePoolBackward(const Op& op) {
  return Pullback(op, absl::StrCat("aten.avg_pool", kCount, "d.default"), op.operand(0),
                  {{"self", op["self"]}});
}

template <int kCount>
Values AdaptivePoolBackward(const Op& op) {
  const Value grad = op.operand(0);
  Require(grad.rank() > kCount, "the gradient ", grad, " has too few axes");
  return Pullback(op, absl::StrCat("aten.adaptive_avg_pool", kCount, "d.default"), grad,
                  {{"self", op["self"]}},
                  {{"output_size", Spliced(grad.sizes(), 0, grad.rank() - kCount, {})}});
}

Values ConvolutionBackward(const Op& op) {
  const Value grad = op.operand(0);
  Values gradients = Pullback(op, "aten.convolution.default", grad,
                              {{"input", op["input"]},
                               {"weight", op["weight"]},
                               {"bias", Fill(op.module(), {grad.dim(1)}, 0, grad.dtype())}});
  return Masked(op, std::move(gradients));
}

template <int kCount>
Value MaxPoolBackward(const Op& op) {
  const Value x = op["self"].value();
  const int64_t first = x.rank() - kCount;
  Require(
      first >= 1 && op["indices"].value().sizes() == op.operand(0).sizes() &&
          op.operand(0).rank() == x.rank() &&
          std::equal(x.sizes().begin(), x.sizes().begin() + first, op.operand(0).sizes().begin()),
      "the indices and the gradient do not fit ", x);
  const auto planes = [&](Value image) {
    return Reshape(image, Spliced(image.sizes(), first, image.rank(),
                                  {CountOver(image, Range(first, image.rank()))}));
  };
  return Reshape(
      Scatter(planes(frontend::ZerosLike(x)), IndicesAlong(first, planes(op["indices"].value())),
              Iota(first + 1), planes(op.operand(0)), "add"),
      x.sizes());
}

Values EmbeddingBackward(const Op& op) {
  const Value grad = op.operand(0);
  const Value table = Fill(op.module(), {op["num_weights"].size(), grad.dim(-1)}, 0, grad.dtype());
  return Pullback(op, "aten.embedding.default", grad, {{"weight", table}});
}

// x and `grad` are reshaped to `shape`. The statistics are taken over `axes`, and the weight lies
// along the axes `own`.
Values NormBackward(const Op& op, const Sizes& shape, const Ints& axes, const Ints& own) {
  const Value input = op["input"].value();
  const auto viewed = [&](const char* name, const Ints& ones) {
    Sizes view = shape;
    for (int64_t axis : ones) view[axis] = 1;
    return Reshape(Cast(op[name].value(), OpMath(input.dtype())), view);
  };
  const Ints shared = OtherAxes(own, std::ssize(shape));
  const Value grad = viewed("grad_out", {});
  const Value rstd = viewed("rstd", axes);
  const Value standardized = (viewed("input", {}) - viewed("mean", axes)) * rstd;
  const Value weight = op["weight"].value();
  const Value g = weight ? grad * viewed("weight", shared) : grad;
  const Value of_input =
      (g - Mean(g, axes, kKeepDims) - standardized * Mean(g * standardized, axes, kKeepDims)) *
      rstd;
  const auto summed = [&](Value terms) {
    const Argument& given = Optional(op, "normalized_shape");
    const Value sums = Cast(Sum(terms, shared), (weight ? weight : input).dtype());
    return given.is_none() ? Flatten(sums) : Reshape(sums, given.sizes());
  };
  return Masked(op, {Reshape(Cast(of_input, input.dtype()), input.sizes()),
                     summed(grad * standardized), summed(grad)});
}

Values LayerNormBackward(const Op& op) {
  const Value x = op["input"].value();
  const int64_t first = x.rank() - std::ssize(op["normalized_shape"].sizes());
  Require(first >= 0, "the normalized shape does not fit ", x);
  return NormBackward(op, x.sizes(), Range(first, x.rank()), Range(first, x.rank()));
}

Values GroupNormBackward(const Op& op) {
  const int64_t groups = op["group"].integer();
  Require(groups >= 1, "it needs a group");
  return NormBackward(op, {op["N"].size(), groups, op["C"].size() / groups, op["HxW"].size()},
                      {2, 3}, {1, 2});
}

Values GridSampleBackward(const Op& op) {
  return Pullback(op, "aten.grid_sampler.default", op.operand(0),
                  {{"input", op["input"]}, {"grid", op["grid"]}});
}

// The name of the op whose gradient this is.
std::string ForwardOf(const Op& op) {
  return absl::StrReplaceAll(op.def().name(), {{"_backward", ""}});
}

Values OfSelf(const Op& op) {
  return Pullback(op, ForwardOf(op), op.operand(0), {{"self", op["self"]}});
}

Values ResizeBackward(const Op& op) {
  const Value image = Fill(op.module(), op["input_size"].sizes(), 0, op.operand(0).dtype());
  return Pullback(op, ForwardOf(op), op.operand(0), {{"self", image}});
}

// The gradients of the source's first elements, in order. The others have none.
Value MaskedScatterBackward(const Op& op) {
  const Value grad = op.operand(0);
  const Value zeros = frontend::ZerosLike(grad);
  const Value of_used = Pullback(op, "aten.masked_scatter.default", grad,
                                 {{"self", zeros}, {"source", Flatten(zeros)}})[1];
  const Sizes shape = op["sizes"].sizes();
  return Reshape(PadOrCrop(of_used, {0}, {NumElements(shape) - grad.numel()}), shape);
}

template <int kCount>
void DefinePools() {
  constexpr std::string_view kStart = "_backward.default(Tensor grad_output, Tensor self";
  constexpr std::string_view kWindow = ", int[] kernel_size, int[] stride, int[] padding, ";
  Define(absl::StrCat("_adaptive_avg_pool", kCount, "d", kStart, ")"),
         AdaptivePoolBackward<kCount>);
  Define(absl::StrCat("avg_pool", kCount, "d", kStart, kWindow,
                      "bool ceil_mode, bool count_include_pad, int? divisor_override)"),
         AveragePoolBackward<kCount>);
  Define(absl::StrCat("max_pool", kCount, "d_with_indices", kStart, kWindow,
                      "int[] dilation, bool ceil_mode, Tensor indices)"),
         MaxPoolBackward<kCount>);
  Define(absl::StrCat("adaptive_max_pool", kCount, "d", kStart, ", Tensor indices)"),
         MaxPoolBackward<kCount>);
  Define(absl::StrCat("fractional_max_pool", kCount, "d", kStart,
                      ", int[] kernel_size, int[] output_size, Tensor indices)"),
         MaxPoolBackward<kCount>);
}

const bool kRegistered = [] {
  DefinePools<2>();
  DefinePools<3>();
  Define(
      "convolution_backward.default(Tensor grad_output, Tensor input, Tensor weight, int[]? "
      "bias_sizes, "
      "int[] stride, int[] padding, int[] dilation, bool transposed, int[] output_padding, int "
      "groups, "
      "int[] output_mask)",
      ConvolutionBackward);
  Define(
      "embedding_dense_backward.default(Tensor grad_output, Tensor indices, int num_weights, "
      "int padding_idx, bool scale_grad_by_freq)",
      EmbeddingBackward);
  Define(
      "native_layer_norm_backward.default(Tensor grad_out, Tensor input, int[] normalized_shape, "
      "Tensor mean, Tensor rstd, Tensor? weight, Tensor? bias, int[] output_mask)",
      LayerNormBackward);
  Define(
      "native_group_norm_backward.default(Tensor grad_out, Tensor input, Tensor mean, Tensor rstd, "
      "Tensor? weight, int N, int C, int HxW, int group, int[] output_mask)",
      GroupNormBackward);
  Define(
      "grid_sampler_2d_backward.default|grid_sampler_3d_backward.default(Tensor grad_output, "
      "Tensor input, Tensor grid, "
      "int interpolation_mode, int padding_mode, bool align_corners, int[] output_mask)",
      GridSampleBackward);
  Define(
      "replication_pad1d_backward.default|replication_pad2d_backward.default|replication_pad3d_"
      "backward.default(Tensor grad_output, Tensor self, int[] padding)",
      OfSelf);
  Define(
      "_upsample_bilinear2d_aa_backward.default|_upsample_bicubic2d_aa_backward.default(Tensor "
      "grad_output, int[] output_size, int[] input_size, bool align_corners, float? scales_h=None, "
      "float? scales_w=None)",
      ResizeBackward);
  constexpr std::string_view kResize =
      "_backward.default(Tensor grad_output, int[] output_size, int[] input_size, bool "
      "align_corners, ";
  Define(absl::StrCat("upsample_linear1d", kResize, "float? scales=None)"), ResizeBackward);
  Define(absl::StrCat("upsample_trilinear3d", kResize,
                      "float? scales_d=None, float? scales_h=None, float? scales_w=None)"),
         ResizeBackward);
  Define("_cdist_backward.default(Tensor grad, Tensor x1, Tensor x2, float p, Tensor cdist)",
         [](const Op& op) {
           return Pullback(op, "aten.cdist.default", op.operand(0), {{"x1", op["x1"]}});
         });
  Define("_pdist_backward.default(Tensor grad, Tensor self, float p, Tensor pdist)",
         [](const Op& op) {
           return Pullback(op, "aten.pdist.default", op.operand(0), {{"self", op["self"]}});
         });
  Define("masked_scatter_backward.default(Tensor grad_output, Tensor mask, int[] sizes)",
         MaskedScatterBackward);
  return true;
}();

}  // namespace
}  // namespace frit::aten
