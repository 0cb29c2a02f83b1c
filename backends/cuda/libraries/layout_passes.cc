// Shapes, layouts and dtypes that reach the libraries' fast kernels.

#include <algorithm>

#include "frit/ir/primitives/views.h"
#include "frit/passes/support.h"

namespace frit::cuda {
namespace {

// Elements in the 16 bytes that the fast kernels load at a time.
constexpr int64_t kVector = 8;
// Below this many multiplications, the copies cost more than the slow kernels lose.
constexpr double kLeastWork = 1 << 26;

Value PadAxis(Value x, int64_t axis) {
  const Sizes none(x.rank(), 0);
  Sizes after = none;
  after[NormalizeAxis(axis, x.rank())] = RoundUp(x.dim(axis), kVector) - x.dim(axis);
  return Same(after, none) ? x : Pad(x, none, after, 0);
}

bool IsWorthPadding(const Op& op, const Size& depth) {
  return IsHalf(op.result().dtype()) && static_cast<double>(op.result().numel().estimate()) *
                                                static_cast<double>(depth.estimate()) >=
                                            kLeastWork;
}

bool PadMatmul(Op& op, Rewriter& rewriter) {
  Value x = op.operand(0);
  Value y = op.operand(1);
  const int64_t x_depth = MatmulOf(op).transpose_x ? -2 : -1;
  const int64_t y_depth = MatmulOf(op).transpose_y ? -1 : -2;
  const Sizes& shape = op.result().sizes();
  const auto is_odd = [](const Size& size) { return !ExactQuotient(size, kVector); };
  // A vector is read once either way.
  if (!IsWorthPadding(op, x.dim(x_depth)) ||
      std::min(shape.end()[-2].estimate(), shape.back().estimate()) < kVector ||
      !(is_odd(x.dim(-1)) || is_odd(y.dim(-1)) || is_odd(shape.back()))) {
    return false;
  }
  if (x_depth == -1 || y_depth == -1) {
    x = PadAxis(x, x_depth);
    y = PadAxis(y, y_depth);
  }
  const Value product =
      passes::Recreate(op, {PadAxis(x, -1), PadAxis(y, -3 - y_depth)}, op.module()).result();
  const Ints none(shape.size(), 0);
  rewriter.Replace(op, Same(product.sizes(), shape)
                           ? product
                           : Slice(product, none, shape, Ints(shape.size(), 1)));
  return true;
}

// Windows that tile the image are the rows of a matrix.
bool MultiplyPatches(Op& op, Rewriter& rewriter) {
  const Window window = WindowOf(op);
  const Value x = op.operand(0);
  const Value weight = op.operand(1);
  const Sizes& out = op.result().sizes();
  const Ints& size = window.size;
  if (window.channels_last || window.stride != size || NumElements(size) < 16 ||
      window.dilation != Ints{1, 1} || window.pad_before != Ints{0, 0} ||
      window.pad_after != Ints{0, 0} || !ExactQuotient(x.dim(2), size[0]) ||
      !ExactQuotient(x.dim(3), size[1])) {
    return false;
  }
  const Size depth = x.dim(1) * NumElements(size);
  const Value patches = Transpose(Reshape(x, {out[0], x.dim(1), out[2], size[0], out[3], size[1]}),
                                  {0, 2, 4, 1, 3, 5});
  const Value product = Matmul(Reshape(patches, {out[0] * out[2] * out[3], depth}),
                               Reshape(weight, {out[1], depth}), false, true);
  rewriter.Replace(op, Transpose(Reshape(product, {out[0], out[2], out[3], out[1]}), {0, 3, 1, 2}));
  return true;
}

bool ShapeForTensorCores(Op& op, Rewriter& rewriter) {
  if (op.Is(kMatmul)) return PadMatmul(op, rewriter);
  return op.Is(kConv2d) && Conv2dOf(op).groups == 1 && MultiplyPatches(op, rewriter);
}

// The casts would hide an epilogue. With or without them, the op computes in f32 and rounds once.
bool NarrowEpilogue(Op& cast, Rewriter& rewriter) {
  if (!cast.Is(kCast) || !IsHalf(cast.result().dtype())) return false;
  const Value wide = cast.operand(0);
  const Op* op = wide.producer();
  if (op == nullptr || wide.num_uses() > 1 || wide.dtype() != DType::kF32) return false;
  const bool is_gelu = op->Is("aten.gelu.default") && (*op)["approximate"].string() == "tanh";
  if (!is_gelu && !op->Is(kAdd)) return false;
  Values operands;
  for (Value operand : op->operands()) {
    const Op* widening = operand.ProducerIf(kCast);
    if (widening == nullptr || widening->operand(0).dtype() != cast.result().dtype()) return false;
    operands.push_back(widening->operand(0));
  }
  rewriter.Replace(cast, passes::Recreate(*op, operands, cast.module()).result());
  return true;
}

// cuDNN's f32 kernels, which use no tensor cores, are written for NCHW.
bool UseChannelsLastForHalves(Module& module, const passes::PassContext& context) {
  return std::ranges::any_of(
             module.body().AllOps(),
             [](const Op* op) { return op->Is(kConv2d) && IsHalf(op->result().dtype()); }) &&
         passes::GetPass("ChannelsLast").run(module, context);
}

const bool kRegistered[] = {
    passes::RegisterRule(
        "TensorCoreShapes", passes::PassKind::kProgram,
        "Pads large f16 and bf16 products to whole vectors, and multiplies patches.",
        ShapeForTensorCores),
    passes::RegisterRule(
        "NarrowEpilogues", passes::PassKind::kProgram,
        "Drops the casts around an add or a tanh GELU, so that a library can fuse it.",
        NarrowEpilogue),
    passes::RegisterPass({"HalfChannelsLast", passes::PassKind::kProgram,
                          "Runs ChannelsLast on a program that has f16 or bf16 convolutions.",
                          UseChannelsLastForHalves}),
};

}  // namespace
}  // namespace frit::cuda
