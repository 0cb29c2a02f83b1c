// The gradients of conv2d. They are composites so that a target's library can take each whole.

#include "frit/frontend/ops/support.h"
#include "frit/ir/primitives/views.h"

namespace frit::aten {
namespace {

Window WindowWithoutSize(const Op& op) {
  return {.stride = op["stride"].ints(),
          .pad_before = op["pad_before"].ints(),
          .pad_after = op["pad_after"].ints(),
          .dilation = op["dilation"].ints()};
}

Value ChannelsFirst(const Op& op, Value image) {
  return Flag(op, "channels_last") ? Transpose(image, {0, 3, 1, 2}) : image;
}

void CheckGradient(const Op& op, const SymbolicType& x, const SymbolicType& weight) {
  Module forward;
  Window window = WindowWithoutSize(op);
  window.channels_last = Flag(op, "channels_last");
  const Value y = Conv2d(forward.body().AddInput(x), forward.body().AddInput(weight), window,
                         op["groups"].integer());
  const Value grad = op["grad"].value();
  Require(grad.symbolic_type() == y.symbolic_type(), "'grad' must be ", y, ", not ", grad);
}

Value BackwardData(const Op& op) {
  const Value weight = op["weight"].value();
  Sizes shape = op["shape"].sizes();
  CheckShape(shape.hints());
  CheckGradient(op, {weight.dtype(), shape}, weight.symbolic_type());
  if (op["grad"].value().is_empty() || NumElements(shape) == 0) {
    return Fill(op.module(), shape, 0, weight.dtype());
  }
  if (Flag(op, "channels_last")) shape = Permute(shape, {0, 3, 1, 2});
  const Value grad = ChannelsFirst(op, op["grad"].value());
  const Window window = WindowWithoutSize(op);
  Ints missing;
  for (int64_t i : {0, 1}) {
    const Size reached =
        (grad.dim(2 + i) - 1) * window.stride[i] + (weight.dim(2 + i) - 1) * window.dilation[i] + 1;
    const Size exact = shape[2 + i] + 2 * window.pad_before[i] - reached;
    // The surplus is cut off below.
    const int64_t most = window.pad_before[i] - window.pad_after[i] + window.stride[i] - 1;
    missing.push_back(std::max<int64_t>(exact.is_static() ? exact.hint() : most, 0));
  }
  Value x = Call(op.module(), "aten.convolution.default",
                 {grad, weight, Argument(), window.stride, window.pad_before, window.dilation, true,
                  missing, op["groups"]});
  x = Narrow(Narrow(x, 2, 0, shape[2]), 3, 0, shape[3]);
  return Flag(op, "channels_last") ? Transpose(x, {0, 2, 3, 1}) : x;
}

// Multiplies the gradient by what each tap of the filter reads, with one matrix for each group.
Value MultiplyByTaps(Value x, Value grad, const Sizes& filter, const Window& window,
                     int64_t groups) {
  x = PadOrCrop(x, window.pad_before, window.pad_after);
  for (int64_t i : {1, 0}) {
    x = IndexSelect(x, 2 + i,
                    WindowPositions(x.module(), x.dim(2 + i), filter[2 + i], window.stride[i],
                                    window.dilation[i]));
  }
  const Size depth = CountOver(grad, {0, 2, 3});
  const Value taps =
      Reshape(Transpose(x, {1, 3, 5, 0, 2, 4}), {groups, filter[1] * filter[2] * filter[3], depth});
  const Value rows = Reshape(SwapAxes(grad, 0, 1), {groups, filter[0] / groups, depth});
  return Reshape(Matmul(rows, taps, false, true), filter);
}

// Convolves the image by the gradient, with the batch and the channels exchanged.
Value BackwardFilter(const Op& op) {
  const Sizes shape = op["shape"].sizes();
  CheckShape(shape.hints());
  CheckGradient(op, op["x"].value().symbolic_type(), {op["x"].value().dtype(), shape});
  const Value x = ChannelsFirst(op, op["x"].value());
  const Value grad = ChannelsFirst(op, op["grad"].value());
  const int64_t groups = op["groups"].integer();
  // A convolution's window cannot be symbolic.
  if (!grad.is_static()) return MultiplyByTaps(x, grad, shape, WindowWithoutSize(op), groups);
  const Value grouped = Reshape(x, Spliced(x.sizes(), 1, 2, {groups, shape[1]}));
  const Value image =
      Reshape(SwapAxes(grouped, 0, 2), Spliced(x.sizes(), 0, 2, {shape[1], groups * x.dim(0)}));
  Window window = WindowWithoutSize(op);
  std::swap(window.stride, window.dilation);
  const Value taps = Conv2d(image, SwapAxes(grad, 0, 1), window, groups);
  return SwapAxes(Narrow(Narrow(taps, 2, 0, shape[2]), 3, 0, shape[3]), 0, 1);
}

// `shape` is the result's, and the parameters after it are those of the conv2d.
bool Register(std::string_view name, std::string_view operand, Decomposition decomposition) {
  return RegisterOp({.schema = absl::StrCat(name, "(Tensor grad, Tensor ", operand,
                                            ", int[] shape, int groups=1, int[] stride=[1,1], "
                                            "int[] pad_before=[0,0], int[] pad_after=[0,0], "
                                            "int[] dilation=[1,1], bool channels_last=False)"),
                     .traits = kIsConvolutionGradient,
                     .decompose = std::move(decomposition.apply)});
}

const bool kRegistered[] = {
    Register(kConv2dBackwardData, "weight", BackwardData),
    Register(kConv2dBackwardFilter, "x", BackwardFilter),
};

}  // namespace
}  // namespace frit::aten
