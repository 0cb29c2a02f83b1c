#include "frit/passes/quantization/stored_weights.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "frit/ir/primitives/support.h"
#include "frit/passes/constants.h"
#include "frit/passes/support.h"

namespace frit::passes {
namespace {

using frontend::IsByte;

// Bounds each walk, so that a pass stays linear on a long chain of views.
constexpr size_t kMaxViews = 8;

bool Rearranges(const Op* op) {
  return op != nullptr && (op->Is(kReshape) || op->Is(kTranspose) || op->Is(kIdentity));
}

bool IsExactCast(const Op* op) {
  return op != nullptr && op->Is(kCast) &&
         HoldsEveryValueOf(op->result().dtype(), op->operand(0).dtype());
}

bool AreCodes(Value value) {
  for (size_t step = 0; step < kMaxViews && value.is_static(); ++step) {
    if (IsByte(value.dtype())) return IsConstantExpression(value);
    if (!Rearranges(value.producer()) && !IsExactCast(value.producer())) return false;
    value = value.producer()->operand(0);
  }
  return false;
}

// Leaves the casts out, so that nothing is wider than a byte.
Tensor EvaluateCodes(Value value) {
  if (IsByte(value.dtype())) return EvaluateConstant(value);
  const Op& op = *value.producer();
  const Tensor codes = EvaluateCodes(op.operand(0));
  return op.Is(kCast) ? codes : EvaluateOn(op, {codes})[0];
}

// (codes - zero)·scale. The last two may be null.
struct Terms {
  Value codes;
  Value zero;
  Value scale;
};

std::optional<Terms> CentredCodesOf(Value value) {
  if (AreCodes(value)) return Terms{value};
  const Op* op = value.producer();
  // A difference of bytes is exact in every wider dtype but bf16.
  if (op != nullptr && op->Is(kCast) && value.dtype() == DType::kF32)
    op = op->operand(0).producer();
  if (op == nullptr || !op->Is(kSubtract) || !AreCodes(op->operand(0))) return std::nullopt;
  const bool is_exact = op->result().dtype() == DType::kF32 || AreCodes(op->operand(1));
  return is_exact && ByteWidth(op->result().dtype()) > 1 && !IsHalf(op->result().dtype())
             ? std::optional(Terms{op->operand(0), op->operand(1)})
             : std::nullopt;
}

std::optional<Terms> TermsOf(Value source) {
  const Op* op = source.producer();
  if (op == nullptr || source.dtype() != DType::kF32) return std::nullopt;
  std::optional<Terms> terms = CentredCodesOf(source);
  if (op->Is(frontend::kDequantize) && AreCodes(op->operand(0))) {
    terms = {op->operand(0), (*op)["zero"].value(), op->operand(1)};
  }
  for (int side = 0; op->Is(kMultiply) && !terms && side < 2; ++side) {
    terms = CentredCodesOf(op->operand(side));
    if (terms) terms->scale = op->operand(1 - side);
  }
  const auto is_known = [](Value value) { return !value || IsConstantExpression(value); };
  return terms && Same(terms->codes.sizes(), source.sizes()) && is_known(terms->zero) &&
                 is_known(terms->scale)
             ? terms
             : std::nullopt;
}

Tensor CoefficientOf(Value value, double otherwise) {
  if (!value) return Tensor::Full({DType::kF32, {}}, otherwise);
  while (value.ProducerIf(kBroadcastTo)) value = value.producer()->operand(0);
  return EvaluateConstant(value).CastTo(DType::kF32);
}

std::span<const float> FloatsOf(const Tensor& tensor) {
  return {tensor.data<float>(), static_cast<size_t>(tensor.num_elements())};
}

}  // namespace

Tensor WeightView::Arranged(const Tensor& elements) const {
  return is_transposed ? elements.CopyOfView({rows, depth}, {1, rows})
                       : elements.Reshaped({rows, depth});
}

std::optional<WeightView> ViewOfWeight(Value weight, bool is_transposed) {
  if (!weight.is_static() || weight.rank() < 2 || weight.is_empty()) return std::nullopt;
  const int64_t rows = weight.size(is_transposed ? 1 : 0);
  const int64_t depth = weight.num_elements() / rows;
  WeightView found{weight, rows, depth, is_transposed};
  std::vector<const Op*> views;
  for (Value source = weight; Rearranges(source.producer()) && views.size() < kMaxViews;) {
    views.insert(views.begin(), source.producer());
    source = source.producer()->operand(0);
    std::optional<SymbolicView> view = DenseView(source.sizes());
    for (const Op* op : views) {
      if (view && !op->Is(kIdentity)) view = ViewThrough(*op, *view);
    }
    if (view && is_transposed) view = Transposed(*view, {1, 0});
    if (view) view = Reshaped(*view, {rows, depth});
    if (!view) break;
    if (IsContiguous(*view)) {
      found = {source, rows, depth, false};
    } else if (IsContiguous(Transposed(*view, {1, 0}))) {
      found = {source, rows, depth, true};
    }
  }
  return found;
}

bool IsMadeOfBytes(Value source) { return TermsOf(source).has_value(); }

std::optional<ByteWeight> ByteWeightOf(const WeightView& weight) {
  const std::optional<Terms> terms = TermsOf(weight.source);
  if (!terms) return std::nullopt;
  const Tensor scale = CoefficientOf(terms->scale, 1);
  const Tensor zero = CoefficientOf(terms->zero, 0);
  // Only these can be taken out of a sum.
  const auto is_finite = [](float number) { return std::isfinite(number); };
  if (!std::ranges::all_of(FloatsOf(scale), is_finite) ||
      !std::ranges::all_of(FloatsOf(zero), is_finite)) {
    return std::nullopt;
  }

  // The source's axes must part into those of the rows and those of the depth. A group is the last
  // axes of the depth, along which neither coefficient varies.
  const Shape& shape = weight.source.shape();
  const Ints scale_strides = BroadcastStrides(scale.shape(), shape);
  const Ints zero_strides = BroadcastStrides(zero.shape(), shape);
  int64_t split = 0;
  int64_t leading = 1;
  const int64_t first_part = weight.is_transposed ? weight.depth : weight.rows;
  while (leading < first_part) leading *= shape[split++];
  if (leading != first_part) return std::nullopt;
  Shape by_group = shape;
  for (int64_t axis = weight.is_transposed ? split : std::ssize(shape);
       axis-- > (weight.is_transposed ? 0 : split) &&
       (shape[axis] == 1 || (scale_strides[axis] == 0 && zero_strides[axis] == 0));) {
    by_group[axis] = 1;
  }
  const WeightView groups{
      {}, weight.rows, NumElements(by_group) / weight.rows, weight.is_transposed};
  return ByteWeight{weight.Arranged(EvaluateCodes(terms->codes)),
                    groups.Arranged(scale.CopyOfView(by_group, scale_strides)),
                    groups.Arranged(zero.CopyOfView(by_group, zero_strides))};
}

Tensor Narrowed(const Tensor& scales) {
  // Scales that need all their digits nearly always show that at once.
  const Tensor first({scales.dtype(), {std::min<int64_t>(8, scales.num_elements())}},
                     scales.data());
  for (const DType half : {DType::kF16, DType::kBF16}) {
    if (first.CastTo(half).CastTo(scales.dtype()) != first) continue;
    if (Tensor halves = scales.CastTo(half); halves.CastTo(scales.dtype()) == scales) return halves;
  }
  return scales;
}

frontend::Groups AsGroups(const ByteWeight& weight, Module& module) {
  const int64_t rows = weight.codes.shape()[0];
  const int64_t depth = weight.codes.shape()[1];
  const std::span bytes(weight.codes.data<const uint8_t>(), rows * depth);
  // Flipping an i8's first bit adds 128, and makes it a u8.
  const uint8_t flip = IsSigned(weight.codes.dtype()) ? 128 : 0;
  uint8_t least = 255;
  uint8_t most = 0;
  for (const uint8_t byte : bytes) {
    least = std::min<uint8_t>(least, byte ^ flip);
    most = std::max<uint8_t>(most, byte ^ flip);
  }
  const int64_t bits = most - least < 16 && depth % 2 == 0 ? 4 : 8;
  const int middle = 1 << (bits - 1);
  // What is taken from each code. If it can, it puts the first zero point at the middle code.
  const double first_zero = FloatsOf(weight.zeros)[0] + flip;
  const int shift =
      bits == 8
          ? 0
          : static_cast<int>(std::clamp<double>(std::round(first_zero) - middle, most - 15, least));
  const Tensor codes({DType::kU8, {rows, depth * bits / 8}});
  const auto code = [&](int64_t index) { return (bytes[index] ^ flip) - shift; };
  auto* const to = codes.data<uint8_t>();
  for (int64_t index = 0, count = codes.num_elements(); index < count; ++index) {
    to[index] = bits == 8 ? code(index) : code(2 * index) | code(2 * index + 1) << 4;
  }

  Floats zeros = weight.zeros.ToDoubles();
  for (double& zero : zeros) zero += flip - shift;
  const auto is_byte = [](double zero) { return zero == std::round(std::clamp(zero, 0., 255.)); };
  const DType zero_dtype = std::ranges::all_of(zeros, is_byte) ? DType::kU8 : DType::kF32;
  return {.codes = Constant(module, codes),
          .scales = Constant(module, Narrowed(weight.scales)),
          .zeros = std::ranges::count(zeros, middle) == std::ssize(zeros)
                       ? Value()
                       : Constant(module,
                                  Tensor::FromDoubles({zero_dtype, weight.zeros.shape()}, zeros)),
          .bits = bits,
          .size = depth / weight.scales.shape()[1]};
}

}  // namespace frit::passes
