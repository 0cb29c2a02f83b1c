// Quantised models. Their products are computed exactly, in f64.

#include "frit/frontend/import/onnx/node.h"

namespace frit::onnx_import {
namespace {

// A scale or a zero point, shaped to broadcast against x: one in all, one for each position along
// `axis`, or one for each block of them.
Value Spread(const Node& node, Value coefficient, Value x) {
  if (IsOneNumber(coefficient)) return Reshape(coefficient, {});
  const int64_t axis = node.Axis(x.rank());
  const int64_t block = node["block_size"].integer();
  if (block <= 0) return aten::Along(coefficient, axis, x.rank());
  return aten::IndexSelect(coefficient, axis, Arange(node.module, x.dim(axis)) / block);
}

DType DTypeOr(const Node& node, const char* attribute, DType otherwise) {
  const bool is_given = !node[attribute].is_none() && node[attribute].integer() != 0;
  return is_given ? DTypeOfCode(node[attribute].integer()) : otherwise;
}

// `zero` may be null.
Value Rounded(Value steps, Value zero, DType dtype) {
  if (!IsInteger(dtype)) Unsupported("quantising to ", dtype, " is not supported");
  Value y = aten::Widen(Unary(ScalarOp::kRound, steps));
  if (zero) y = y + Cast(zero, y.dtype());
  return Cast(Min(Max(y, Scalar::Lowest(dtype)), Scalar::Highest(dtype)), dtype);
}

Value Quantise(const Node& node) {
  const Value x = node.in(0);
  const Value zero = node.optional(2);
  const DType precision = DTypeOr(node, "precision", aten::FloatType(node.in(1).dtype()));
  return Rounded(Cast(x, precision) / Cast(Spread(node, node.in(1), x), precision),
                 zero ? Spread(node, zero, x) : zero,
                 zero ? zero.dtype() : DTypeOr(node, "output_dtype", DType::kU8));
}

Value Dequantise(const Node& node) {
  const Value x = node.in(0);
  const Value scale = aten::Widen(Spread(node, node.in(1), x));
  Value steps = Cast(x, scale.dtype());
  if (node.optional(2)) steps = steps - Cast(Spread(node, node.in(2), x), scale.dtype());
  return Cast(steps * scale, DTypeOr(node, "output_dtype", node.in(1).dtype()));
}

// A vector of several numbers lies along `axis` of a tensor of `rank` axes.
Value Wide(Value coefficient, int64_t axis, int64_t rank) {
  const Value wide = Cast(coefficient, DType::kF64);
  if (IsOneNumber(wide)) return Reshape(wide, {});
  return wide.rank() == 1 ? aten::Along(wide, NormalizeAxis(axis, rank), rank) : wide;
}

Value Centred(const Node& node, size_t input, size_t zero, int64_t axis) {
  const Value x = Cast(node.in(input), DType::kF64);
  return node.optional(zero) ? x - Wide(node.in(zero), axis, x.rank()) : x;
}

Value AsInt32(Value sums) { return Cast(Cast(sums, DType::kI64), DType::kI32); }

Value IntegerMatmul(const Node& node) {
  return AsInt32(node.Call("matmul.default", {Centred(node, 0, 2, -2), Centred(node, 1, 3, -1)}));
}

Value IntegerConvolution(const Node& node) {
  return AsInt32(Convolve(node, Centred(node, 0, 2, 1), Centred(node, 1, 3, 0), {}));
}

// The two axes say along which axis of `sums` each factor's scale lies. The scales are f32, and so
// is this arithmetic: in f64, a tie would be a little off, and round the other way.
Value Requantised(const Node& node, Value sums, int64_t x_axis, int64_t weight_axis) {
  const auto along = [&](size_t input, int64_t axis) {
    return Cast(Wide(node.in(input), axis, sums.rank()), DType::kF32);
  };
  const Value scale = along(1, x_axis) * along(4, weight_axis) / along(6, x_axis);
  return Rounded(Cast(sums, DType::kF32) * scale, along(7, x_axis), node.in(7).dtype());
}

Value QuantisedMatmul(const Node& node) {
  return Requantised(
      node, node.Call("matmul.default", {Centred(node, 0, 2, -2), Centred(node, 3, 5, -1)}), -2,
      -1);
}

Value QuantisedConvolution(const Node& node) {
  const Value bias = node.optional(8) ? Cast(node.in(8), DType::kF64) : Value();
  return Requantised(node, Convolve(node, Centred(node, 0, 2, 1), Centred(node, 3, 5, 0), bias), 1,
                     1);
}

Items QuantiseByRange(const Node& node) {
  const Value x = node.in(0);
  const Value low = Min(ReduceMin(x, Iota(x.rank())), 0);
  const Value range = Max(ReduceMax(x, Iota(x.rank())), 0) - low;
  const Value scale = Select(Equal(range, 0), 1, range / 255);
  const Value zero = Rounded(-low / scale, {}, DType::kU8);
  return {Rounded(x / scale, zero, DType::kU8), scale, zero};
}

const bool kRegistered = [] {
  Define("QuantizeLinear", Quantise);
  Define("DequantizeLinear", Dequantise);
  DefineMany("DynamicQuantizeLinear", QuantiseByRange);
  Define("MatMulInteger", IntegerMatmul);
  Define("ConvInteger", IntegerConvolution);
  Define("QLinearMatMul", QuantisedMatmul);
  Define("QLinearConv", QuantisedConvolution);
  return true;
}();

}  // namespace
}  // namespace frit::onnx_import
