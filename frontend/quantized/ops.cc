#include "frit/frontend/quantized/ops.h"

#include "frit/ir/error.h"
#include "frit/ir/primitives/support.h"

namespace frit::frontend {
namespace {

using primitives::Joined;

Sizes WithLast(Value x, const Sizes& last) {
  return Joined(Sizes(x.sizes().begin(), x.sizes().end() - 1), last);
}

Value AsBlocks(Value x) {
  Require(x.dim(-1) % kBlockSize == 0, "the rows of ", x, " are not whole blocks of ", kBlockSize);
  return Reshape(x, {x.numel() / kBlockSize, kBlockSize});
}

// Kernels add in this order too, so that they round the very same numbers.
Value Rotated(Value blocks) {
  const Sizes shape = blocks.sizes();
  for (int64_t distance = 1; distance < kBlockSize; distance *= 2) {
    const Value pairs = Reshape(blocks, {shape[0] * (kBlockSize / 2 / distance), 2, distance});
    const Value first = SliceAxis(pairs, 1, 0, 1);
    const Value second = SliceAxis(pairs, 1, 1, 1);
    blocks = Concat({first + second, first - second}, 1);
  }
  return Reshape(blocks, shape);
}

Value DecomposeQuantize(const Op& op) {
  Require(IsFloat(op.operand(0).dtype()), "is not defined on ", op.operand(0).dtype());
  return RoundedSteps(op.operand(0) / op.operand(1), op.operand(2), op["bits"].integer());
}

Value DecomposeDequantize(const Op& op) {
  const Value scale = op.operand(1);
  const Value zero = op["zero"].value();
  Require(IsFloat(scale.dtype()), "the scale must be a float, not ", scale);
  const Value steps = Cast(op.operand(0), scale.dtype());
  return (zero ? steps - Cast(zero, scale.dtype()) : steps) * scale;
}

Value Unpacked(const Groups& groups) {
  const Value bytes = Cast(groups.codes, DType::kI32);
  if (groups.bits == 8) return bytes;
  const Value shifts = Cast(Arange(bytes.module(), 2), DType::kI32) * 4;
  const Value halves =
      Binary(ScalarOp::kShiftRight, Reshape(bytes, Joined(bytes.sizes(), {1})), shifts) & 15;
  return Reshape(halves, WithLast(bytes, {groups.depth()}));
}

Value DecomposeGroups(const Op& op) {
  const Groups groups = GroupsOf(op);
  const auto& [codes, scales, zeros, bits, size, is_rotated] = groups;
  Require(bits == 4 || bits == 8, "'bits' must be 4 or 8, not ", bits);
  Require(size >= 1 && size <= kMaxElements, "'group_size' is out of range");
  Require(codes.dtype() == DType::kU8 && codes.rank() >= 1, "the codes must be rows of u8, not ",
          codes);
  const int64_t depth = groups.depth().Pin();
  const int64_t count = CeilDiv(depth, size);
  const Sizes by_group = WithLast(codes, {count});
  Require(IsFloat(scales.dtype()) && scales.sizes() == by_group, "the scales must be floats of ",
          ToString(by_group), ", not ", scales);
  Require(!zeros || zeros.sizes() == by_group, "the zeros must be ", ToString(by_group), ", not ",
          zeros);
  Value steps = Cast(Unpacked(groups), DType::kF32);
  const int64_t padded = count > 1 ? count * size : depth;
  if (padded > depth) {
    Sizes after(codes.rank(), 0);
    after.back() = padded - depth;
    steps = Pad(steps, Sizes(codes.rank(), 0), after, 0);
  }
  steps = Reshape(steps, Joined(by_group, {count > 1 ? size : depth}));
  const auto spread = [&](Value each) {
    return Reshape(Cast(each, DType::kF32), Joined(by_group, {1}));
  };
  steps = zeros ? steps - spread(zeros) : steps - (1 << (bits - 1));
  Value rows = Reshape(steps * spread(scales), WithLast(codes, {padded}));
  if (padded > depth) rows = SliceAxis(rows, -1, 0, depth);
  return is_rotated ? Reshape(Rotated(AsBlocks(rows)), rows.sizes()) : rows;
}

Value DecomposeRoundBlocks(const Op& op) {
  const Value x = op.operand(0);
  const Value factors = op["factors"].value();
  const bool is_rotated = op["rotated"].boolean();
  Require(x.dtype() == DType::kF32 && x.rank() >= 1, "needs rows of f32, not ", x);
  Require(!factors || factors.sizes() == Sizes{x.dim(-1)}, "the factors do not fit a row of ", x);
  Value blocks = AsBlocks(factors ? x * factors : x);
  if (is_rotated) blocks = Rotated(blocks);
  const Value largest = Max(ReduceMax(Abs(blocks), {1}, kKeepDims), kLeastBlockMagnitude);
  // The last term is NaN for an infinity.
  blocks = Unary(ScalarOp::kRound, blocks * (127 / largest)) * (largest / 127 + 0 * largest);
  return Reshape(is_rotated ? Rotated(blocks) / kBlockSize : blocks, x.sizes());
}

// f64 holds every such sum exactly, and every target can multiply it.
Value Centred(Value x, Value zero) {
  Require(IsByte(x.dtype()), "needs u8 or i8, not ", x);
  const Value wide = Cast(x, DType::kF64);
  if (!zero) return wide;
  Require(zero.dtype() == x.dtype() && BroadcastShapes(x.sizes(), zero.sizes()) == x.sizes(),
          "the zero point ", zero, " does not fit ", x);
  return wide - Cast(zero, DType::kF64);
}

Value Wrapped(Value sums) { return Cast(Cast(sums, DType::kI64), DType::kI32); }

Value DecomposeIntegerMatmul(const Op& op) {
  return Wrapped(Matmul(Centred(op.operand(0), op["x_zero"].value()),
                        Centred(op.operand(1), op["y_zero"].value())));
}

Value DecomposeIntegerConv2d(const Op& op) {
  return Wrapped(Conv2d(Centred(op.operand(0), op["x_zero"].value()),
                        Centred(op.operand(1), op["weight_zero"].value()), WindowOf(op),
                        op["groups"].integer()));
}

bool Define(std::string_view name, std::string_view parameters, Value (*build)(const Op&),
            uint32_t traits = 0) {
  return RegisterOp({.schema = absl::StrCat(name, "(", parameters, ")"),
                     .traits = traits,
                     .decompose = [build](const Op& op) { return Values{build(op)}; }});
}

const bool kRegistered[] = {
    Define(kQuantize, "Tensor x, Tensor scale, Tensor zero, int bits=0", DecomposeQuantize,
           kElementwise),
    Define(kDequantize, "Tensor x, Tensor scale, Tensor? zero=None", DecomposeDequantize,
           kElementwise),
    Define(kDequantizeGroups,
           "Tensor codes, Tensor scales, Tensor? zeros=None, int bits=8, int group_size=32, "
           "bool rotated=False",
           DecomposeGroups),
    Define(kRoundBlocks, "Tensor x, Tensor? factors=None, bool rotated=False",
           DecomposeRoundBlocks),
    Define(kIntegerMatmul, "Tensor x, Tensor y, Tensor? x_zero=None, Tensor? y_zero=None",
           DecomposeIntegerMatmul),
    Define(kIntegerConv2d,
           "Tensor x, Tensor weight, Tensor? x_zero=None, Tensor? weight_zero=None, int groups=1, "
           "int[] stride=[1,1], int[] pad_before=[0,0], int[] pad_after=[0,0], "
           "int[] dilation=[1,1], bool channels_last=False",
           DecomposeIntegerConv2d),
};

}  // namespace

Value Quantize(Value x, Value scale, Value zero, int64_t bits) {
  return Call(x.module(), kQuantize, {x, scale, zero, bits});
}

Value RoundedSteps(Value steps, Value zero, int64_t bits) {
  const DType dtype = zero.dtype();
  if (!IsInteger(dtype)) Unsupported("quantising to ", dtype, " is not supported");
  Require(bits >= 0 && bits < 8 * ByteWidth(dtype), dtype, " has no room for ", bits, " bits");
  Scalar lowest = Scalar::Lowest(dtype);
  Scalar highest = Scalar::Highest(dtype);
  if (bits > 0) {
    const int64_t half = int64_t{1} << (bits - 1);
    lowest = IsSigned(dtype) ? -half : 0;
    highest = IsSigned(dtype) ? half - 1 : 2 * half - 1;
  }
  Value y = Unary(ScalarOp::kRound, steps);
  if (IsHalf(y.dtype())) y = Cast(y, DType::kF32);
  return Cast(Min(Max(y + Cast(zero, y.dtype()), lowest), highest), dtype);
}

Value Dequantize(Value x, Value scale, Value zero) {
  return Call(x.module(), kDequantize, {x, scale, zero});
}

Groups GroupsOf(const Op& op) {
  return {op.operand(0),
          op.operand(1),
          op["zeros"].value(),
          op["bits"].integer(),
          op["group_size"].integer(),
          op["rotated"].boolean()};
}

Value Dequantized(const Groups& groups) {
  const auto& [codes, scales, zeros, bits, size, is_rotated] = groups;
  return Call(codes.module(), kDequantizeGroups, {codes, scales, zeros, bits, size, is_rotated});
}

Value RoundBlocks(Value x, Value factors, bool is_rotated) {
  return Call(x.module(), kRoundBlocks, {x, factors, is_rotated});
}

Value IntegerMatmul(Value x, Value y, Value x_zero, Value y_zero) {
  return Call(x.module(), kIntegerMatmul, {x, y, x_zero, y_zero});
}

Value IntegerConv2d(Value x, Value weight, Value x_zero, Value weight_zero, const Window& window,
                    int64_t groups) {
  return Call(x.module(), kIntegerConv2d,
              {x, weight, x_zero, weight_zero, groups, window.stride, window.pad_before,
               window.pad_after, window.dilation, window.channels_last});
}

}  // namespace frit::frontend
