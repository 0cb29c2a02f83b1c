// Makes an `integer_layer` of each product whose input and weight are both bytes, and then fuses
// into it what follows. So a network that quantises between its layers stays in bytes.

#include <algorithm>
#include <cmath>

#include "frit/backends/cpu/quantized/ops.h"
#include "frit/backends/gemm/rewriting.h"
#include "frit/ir/primitives/views.h"
#include "frit/passes/constants.h"
#include "frit/passes/quantization/stored_weights.h"
#include "frit/passes/support.h"

namespace frit::cpu::quantized {
namespace {

using frontend::IsByte;
using frontend::kDequantize;
using frontend::kQuantize;
using gemm::Activation;
using passes::EvaluateConstant;
using passes::IsConstantExpression;
using Steps = IntegerLayer::Steps;

std::optional<double> NumberIn(Value value) {
  value = gemm::Unbroadcast(value);
  if (!Same(value.numel(), 1) || !IsConstantExpression(value)) return std::nullopt;
  return EvaluateConstant(value).Get(0).AsDouble();
}

// Of a `quantize` or a `dequantize` between f32 and bytes, if it has one scale and one zero point.
std::optional<Steps> StepsOf(const Op* op) {
  if (op == nullptr || (!op->Is(kQuantize) && !op->Is(kDequantize))) return std::nullopt;
  const Value bytes = op->Is(kQuantize) ? op->result() : op->operand(0);
  if (!IsByte(bytes.dtype()) || op->operand(1).dtype() != DType::kF32 ||
      !Same(op->operand(0).sizes(), op->result().sizes()) ||
      (op->num_operands() > 2 && op->operand(2).dtype() != bytes.dtype()) ||
      (op->Is(kQuantize) && (*op)["bits"].integer() != 0)) {
    return std::nullopt;
  }
  const std::optional<double> scale = NumberIn(op->operand(1));
  const std::optional<double> zero = op->num_operands() > 2 ? NumberIn(op->operand(2)) : 0;
  // Such a scale keeps the order of numbers, and has an inverse.
  if (!scale || !zero || !(*scale >= 1e-30 && *scale <= 1e30)) return std::nullopt;
  return Steps{*scale, static_cast<int64_t>(*zero), bytes.dtype()};
}

// Whether the op only picks elements, and would pick the same ones of their bytes.
bool Picks(const Op& op) {
  if (!op.Is(kPool2d)) return op.Is(kReshape) || op.Is(kTranspose) || op.Is(kSlice);
  // A window that holds only padding gives -Inf.
  const Window window = WindowOf(op);
  const auto always_sees_image = [&](int64_t axis) {
    return window.dilation[axis] == 1 &&
           std::max(window.pad_before[axis], window.pad_after[axis]) < window.size[axis];
  };
  return CombinerOf(op) == ScalarOp::kMax && always_sees_image(0) && always_sees_image(1) &&
         !op.operand(0).is_empty();
}

// Moves bytes and not floats, and brings each `dequantize` to the layer that reads it.
bool PickBeforeDequantising(Op& op, Rewriter& rewriter) {
  const Op* source = op.operand(0).ProducerIf(kDequantize);
  const std::optional<Steps> steps = StepsOf(source);
  if (!steps || IsConstantExpression(source->operand(0))) return false;
  rewriter.Replace(
      op, steps->Dequantize(passes::Recreate(op, {source->operand(0)}, op.module()).result()));
  return true;
}

// Likewise brings each `quantize` to the layer that makes its operand.
bool MoveQuantize(Op& op, const Steps& steps, Rewriter& rewriter) {
  const Op* source = op.operand(0).producer();
  if (StepsOf(source) == steps) {
    passes::Forward(op, {source->operand(0)}, rewriter);
    return true;
  }
  if (source == nullptr || !Picks(*source) || source->Is(kSlice) || op.operand(0).num_uses() > 1)
    return false;
  const Value x = source->operand(0);
  const Value bytes = frontend::Quantize(x, ScalarLike(x, steps.scale),
                                         Fill(op.module(), {}, steps.zero, steps.dtype));
  rewriter.Replace(op, passes::Recreate(*source, {bytes}, op.module()).result());
  return true;
}

// A u8 becomes the i8 that is 128 less.
Tensor AsSigned(const Tensor& bytes) {
  if (IsSigned(bytes.dtype())) return bytes;
  Tensor flipped({DType::kI8, bytes.shape()});
  std::transform(bytes.data<uint8_t>(), bytes.data<uint8_t>() + bytes.num_elements(),
                 flipped.data<uint8_t>(), [](uint8_t byte) { return byte ^ 128; });
  return flipped;
}

// `codes` has a row for each output, and `zeros` one number for each, or one for all. Returns false
// if those are not bytes. `shape` is that of the weight in its op.
bool SetWeight(IntegerLayer& layer, const Tensor& codes, Floats zeros, const Shape& shape) {
  Module& module = layer.x.module();
  const int64_t outputs = codes.shape()[0];
  zeros.resize(outputs, double{zeros[0]});
  for (double& zero : zeros) {
    if (!IsSigned(codes.dtype())) zero -= 128;
    if (zero != std::round(std::clamp(zero, -128., 127.))) return false;
  }
  Tensor weight = AsSigned(codes);
  if (shape.size() == 4) {
    const Ints order = {0, 2, 3, 1};
    weight = weight.CopyOfView(Permute(shape, order), Permute(RowMajorStrides(shape), order));
  }
  layer.weight = Constant(module, weight);
  if (std::ranges::count(zeros, 0) < outputs) {
    layer.weight_zero = Constant(module, Tensor::FromDoubles({DType::kI8, {outputs}}, zeros));
  }
  return true;
}

Value AsMatrix(Value x) {
  return Reshape(x, {NumElements(Sizes(x.sizes().begin(), x.sizes().end() - 1)), x.dim(-1)});
}

// For a product in f32 of two dequantised operands.
std::optional<IntegerLayer> LayerFor(Value x, Value weight, bool is_transposed, double alpha) {
  // An i32 holds any sum of this many products.
  constexpr int64_t kMostDepth = INT32_MAX / (255 * 255);
  const std::optional<Steps> steps = StepsOf(x.ProducerIf(kDequantize));
  const auto view = steps ? passes::ViewOfWeight(weight, is_transposed) : std::nullopt;
  if (!steps || !view || view->depth > kMostDepth) return std::nullopt;
  const std::optional<passes::ByteWeight> bytes = passes::ByteWeightOf(*view);
  IntegerLayer layer{.x = x.producer()->operand(0), .x_zero = steps->zero};
  if (!bytes || bytes->scales.shape()[1] != 1 ||
      !SetWeight(layer, bytes->codes, bytes->zeros.ToDoubles(), weight.shape())) {
    return std::nullopt;
  }
  Floats scales = bytes->scales.ToDoubles();
  for (double& scale : scales) scale *= steps->scale * alpha;
  layer.scale = Constant(x.module(), Tensor::FromDoubles({DType::kF32, {view->rows}}, scales));
  return layer;
}

class LayerRewriter {
 public:
  LayerRewriter(Op& op, Rewriter& rewriter, const passes::PassContext& context)
      : op_(op), rewriter_(rewriter), context_(context) {}

  bool Rewrite() {
    if (op_.Is(frontend::kIntegerMatmul) || op_.Is(frontend::kIntegerConv2d)) return TakeSums();
    if (op_.Is(kConv2d)) return TakeConvolution();
    if (op_.Is(kMatmul) || gemm::IsGemm(op_)) return TakeProduct();
    if (op_.Is(kAdd)) return FuseAdd(0) || FuseAdd(1);
    if (op_.Is(kMultiply)) return FuseScale(0) || FuseScale(1);
    if (op_.Is(kQuantize)) return FuseQuantize();
    return Picks(op_) ? PickBeforeDequantising(op_, rewriter_) : FuseActivation();
  }

 private:
  // Null unless a kernel takes it.
  Value Call(const IntegerLayer& layer) const {
    const Op& call = Create(layer);
    return passes::ChooseExternalApi(call, context_) ? call.result() : Value();
  }

  bool ReplaceBy(const IntegerLayer& layer) {
    const InsertionScope scope(op_, fused_ != nullptr ? fused_->location() : op_.location());
    const Value result = Call(layer);
    if (result) rewriter_.Replace(op_, Reshape(result, op_.result().sizes()));
    return static_cast<bool>(result);
  }

  bool TakeSums() {
    const bool is_convolution = op_.Is(frontend::kIntegerConv2d);
    const Value weight = op_.operand(1);
    const Value x_zero = op_["x_zero"].value();
    const Value zero = op_[is_convolution ? "weight_zero" : "y_zero"].value();
    if (!IsConstantExpression(weight) || weight.is_empty() ||
        (zero && !IsConstantExpression(zero)) || (x_zero && !Same(x_zero.numel(), 1)) ||
        (is_convolution ? !WindowOf(op_).channels_last : weight.rank() != 2)) {
      return false;
    }
    const int64_t axis = is_convolution ? -4 : -1;
    if (zero && zero.num_elements() != 1 &&
        (zero.rank() < -axis || zero.size(axis) != zero.num_elements()))
      return false;
    IntegerLayer layer{.x = is_convolution ? op_.operand(0) : AsMatrix(op_.operand(0))};
    if (is_convolution) TakeWindow(layer);
    if (const std::optional<double> number = x_zero ? NumberIn(x_zero) : 0) {
      layer.x_zero = static_cast<int64_t>(*number);
    } else {
      layer.x_zero = Reshape(x_zero, {});
    }
    const passes::WeightView rows{weight, weight.size(axis),
                                  weight.num_elements() / weight.size(axis), !is_convolution};
    return SetWeight(layer, rows.Arranged(EvaluateConstant(weight)),
                     zero ? EvaluateConstant(zero).ToDoubles() : Floats{0}, weight.shape()) &&
           ReplaceBy(layer);
  }

  void TakeWindow(IntegerLayer& layer) const {
    layer.window = WindowOf(op_);
    layer.groups = op_["groups"].integer();
  }

  bool TakeConvolution() {
    std::optional<IntegerLayer> layer = WindowOf(op_).channels_last
                                            ? LayerFor(op_.operand(0), op_.operand(1), false, 1)
                                            : std::nullopt;
    if (!layer) return false;
    TakeWindow(*layer);
    return ReplaceBy(*layer);
  }

  // What the GEMM has fused is written out again, and the rules below fuse it anew.
  bool TakeProduct() {
    const gemm::Gemm gemm = gemm::GemmOf(op_);
    if (gemm.x.view || gemm.y.view || gemm.y.value.rank() != 2) return false;
    std::optional<IntegerLayer> layer =
        LayerFor(gemm.x.value, gemm.y.value, !gemm.y.transpose, gemm.alpha);
    if (!layer) return false;
    if (gemm.x.transpose) layer->x = SwapAxes(layer->x, -2, -1);
    Sizes shape = layer->x.sizes();
    shape.back() = layer->weight.dim(0);
    layer->x = AsMatrix(layer->x);
    Value y = Call(*layer);
    if (!y) return false;
    y = Reshape(y, shape);
    if (gemm.bias) y = y + (gemm.beta == 1 ? gemm.bias : gemm.bias * gemm.beta);
    if (gemm.residual) y = y + gemm.residual;
    y = Activate(gemm.activation, y);
    rewriter_.Replace(op_, gemm.out_axes.empty() ? y : Transpose(y, gemm.out_axes));
    return true;
  }

  // The layer that makes `value` for one reader, if `value` has as many elements as `op_`.
  std::optional<IntegerLayer> LayerBehind(Value value) {
    const Op* producer = gemm::ExclusiveProducer(value);
    if (producer == nullptr || !producer->Is(kIntegerLayer) ||
        !Same(value.numel(), op_.result().numel()))
      return std::nullopt;
    fused_ = producer;
    return IntegerLayerOf(*producer);
  }

  // `operand` of `op_` with one element for each of the layer's outputs. Null if it has more.
  Value ByOutput(Value operand) const {
    operand = gemm::Unbroadcast(operand);
    const Sizes outputs = {fused_->result().dim(-1)};
    if (Same(operand.numel(), 1)) return BroadcastTo(Reshape(operand, {}), outputs);
    const auto shape = gemm::AddendShape(operand, op_.result().sizes(), fused_->result().sizes());
    return shape && Same(NumElements(*shape), outputs[0]) && Same(shape->back(), outputs[0])
               ? Reshape(operand, outputs)
               : Value();
  }

  bool FuseAdd(int side) {
    const Value addend = op_.operand(1 - side);
    const Value sum = op_.operand(side);
    const std::optional<Steps> rounding =
        sum.num_uses() == 1 ? StepsOf(sum.ProducerIf(kDequantize)) : std::nullopt;
    std::optional<IntegerLayer> layer = LayerBehind(rounding ? sum.producer()->operand(0) : sum);
    if (!layer || layer->result_steps != rounding || layer->rounding || layer->residual ||
        layer->activation.kind != Activation::kNone) {
      return false;
    }
    layer->rounding = std::exchange(layer->result_steps, std::nullopt);
    if (Value& by_output = layer->scale ? layer->bias : layer->offsets; !by_output && !rounding) {
      by_output = ByOutput(addend);
      if (by_output) return ReplaceBy(*layer);
    }
    if (!layer->scale || !Same(addend.sizes(), op_.result().sizes())) return false;
    const std::optional<Steps> steps = StepsOf(addend.ProducerIf(kDequantize));
    layer->residual =
        Reshape(steps ? addend.producer()->operand(0) : addend, fused_->result().sizes());
    layer->residual_steps = steps.value_or(Steps());
    return ReplaceBy(*layer);
  }

  // ONNX's dynamic form casts the sums, and multiplies them by the product of two scales.
  bool FuseScale(int side) {
    const Op* cast = gemm::ExclusiveProducer(op_.operand(side));
    if (cast == nullptr || !cast->Is(kCast) || cast->result().dtype() != DType::kF32) return false;
    std::optional<IntegerLayer> layer = LayerBehind(cast->operand(0));
    if (!layer || layer->scale) return false;
    Value scale = op_.operand(1 - side);
    const Op* both = scale.ProducerIf(kMultiply);
    for (int own = 0; both != nullptr && own < 2 && !layer->x_scale; ++own) {
      if (!Same(both->operand(own).numel(), 1) || IsConstantExpression(both->operand(own)))
        continue;
      layer->x_scale = Reshape(both->operand(own), {});
      scale = both->operand(1 - own);
    }
    layer->scale = ByOutput(scale);
    return layer->scale && ReplaceBy(*layer);
  }

  bool FuseActivation() {
    const Value x = gemm::ActivatedValue(op_);
    std::optional<IntegerLayer> layer = x ? LayerBehind(x) : std::nullopt;
    const auto activation = layer ? gemm::FollowedBy(layer->activation, op_) : std::nullopt;
    if (!layer || !activation) return false;
    layer->activation = *activation;
    return ReplaceBy(*layer);
  }

  bool FuseQuantize() {
    const std::optional<Steps> steps = StepsOf(&op_);
    if (!steps) return false;
    std::optional<IntegerLayer> layer = LayerBehind(op_.operand(0));
    if (!layer) return MoveQuantize(op_, *steps, rewriter_);
    layer->result_steps = steps;
    return ReplaceBy(*layer);
  }

  Op& op_;
  Rewriter& rewriter_;
  const passes::PassContext& context_;
  // What `LayerBehind` has found.
  const Op* fused_ = nullptr;
};

const bool kRegistered = gemm::RegisterRule(
    "IntegerLayers", passes::PassKind::kProgram,
    "Multiplies bytes by bytes, and fuses the scales, adds, activation and quantising that follow.",
    [](Op& op, Rewriter& rewriter, const passes::PassContext& context) {
      return gemm::WithNoLeftovers(op,
                                   [&] { return LayerRewriter(op, rewriter, context).Rewrite(); });
    });

}  // namespace
}  // namespace frit::cpu::quantized
