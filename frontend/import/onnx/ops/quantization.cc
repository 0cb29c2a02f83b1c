// ONNX's quantised ops, and those of ONNX Runtime that have a scale and a zero point for a tensor.

#include "frit/frontend/import/onnx/node.h"
#include "frit/frontend/quantized/ops.h"

namespace frit::onnx_import {
namespace {

using aten::Spliced;

// A vector of several numbers lies along `axis` of a tensor of `rank` axes. Null stays null.
Value Laid(Value coefficient, int64_t axis, int64_t rank) {
  if (!coefficient) return coefficient;
  if (IsOneNumber(coefficient)) return Reshape(coefficient, {});
  return coefficient.rank() == 1 ? aten::Along(coefficient, NormalizeAxis(axis, rank), rank)
                                 : coefficient;
}

// Calls convert(x, scale, zero) with the node's three inputs, shaped to broadcast. There is one
// scale in all, one for each position along the node's axis, or one for each block of those.
template <typename Convert>
Value WithCoefficients(const Node& node, Convert convert) {
  const Value x = node.in(0);
  const auto apply = [&](Value shaped, auto spread) {
    return Reshape(
        convert(shaped, spread(node.in(1)), node.optional(2) ? spread(node.in(2)) : Value()),
        x.sizes());
  };
  if (IsOneNumber(node.in(1))) return apply(x, [](Value each) { return Reshape(each, {}); });
  const int64_t axis = node.Axis(x.rank());
  const int64_t block = node["block_size"].integer();
  if (block <= 0) return apply(x, [&](Value each) { return aten::Along(each, axis, x.rank()); });
  if (x.dim(axis).is_static() && x.dim(axis) % block == 0) {
    return apply(Reshape(x, Spliced(x.sizes(), axis, axis + 1, {x.dim(axis) / block, block})),
                 [&](Value each) { return aten::Unsqueeze(each, axis + 1); });
  }
  return apply(x, [&](Value each) {
    return aten::IndexSelect(each, axis, Arange(node.module, x.dim(axis)) / block);
  });
}

int64_t CodeIn(const Node& node, const char* attribute) {
  return node[attribute].is_none() ? 0 : node[attribute].integer();
}

DType DTypeOr(const Node& node, const char* attribute, DType otherwise) {
  return CodeIn(node, attribute) == 0 ? otherwise : DTypeOfCode(CodeIn(node, attribute));
}

Value ZeroOr(Value zero, Module& module, DType dtype) {
  return zero ? zero : Fill(module, {}, 0, dtype);
}

Items Quantise(const Node& node) {
  const DType precision = DTypeOr(node, "precision", aten::FloatType(node.in(1).dtype()));
  const std::optional<DType> byte = ByteOfFourBits(CodeIn(node, "output_dtype"));
  const bool has_four_bits = node.optional(2) ? node.inputs[2].has_four_bits : byte.has_value();
  Item y = WithCoefficients(node, [&](Value x, Value scale, Value zero) {
    if (!zero)
      zero = Fill(node.module, {}, 0, byte ? *byte : DTypeOr(node, "output_dtype", DType::kU8));
    return frontend::Quantize(Cast(x, precision), Cast(scale, precision), zero,
                              has_four_bits ? 4 : 0);
  });
  y.has_four_bits = has_four_bits;
  return {y};
}

Value Dequantise(const Node& node) {
  const Value y = WithCoefficients(node, [](Value x, Value scale, Value zero) {
    return frontend::Dequantize(x, aten::Widen(scale), zero);
  });
  return Cast(y, DTypeOr(node, "output_dtype", node.in(1).dtype()));
}

// The bytes, their scale and their zero point.
Items QuantiseByRange(Value x) {
  const Value low = Min(ReduceMin(x, Iota(x.rank())), 0);
  const Value range = Max(ReduceMax(x, Iota(x.rank())), 0) - low;
  const Value scale = Select(Equal(range, 0), 1, range / 255);
  const Value zero = frontend::RoundedSteps(-low / scale, Fill(x.module(), {}, 0, DType::kU8));
  return {frontend::Quantize(x, scale, zero), scale, zero};
}

// As NumPy's matmul, which takes vectors too.
Value MultiplyBytes(Value x, Value x_zero, Value y, Value y_zero) {
  Require(x.rank() >= 1 && y.rank() >= 1, "cannot multiply ", x, " by ", y);
  const Value rows = x.rank() == 1 ? aten::Unsqueeze(x, 0) : x;
  const Value columns = y.rank() == 1 ? aten::Unsqueeze(y, 1) : y;
  const Value sums = frontend::IntegerMatmul(rows, columns, Laid(x_zero, -2, rows.rank()),
                                             Laid(y_zero, -1, columns.rank()));
  Sizes shape = sums.sizes();
  if (x.rank() == 1) shape.erase(shape.end() - 2);
  if (y.rank() == 1) shape.pop_back();
  return Reshape(sums, shape);
}

Value ConvolveInputs(const Node& node, size_t weight_input, size_t weight_zero_input) {
  const Value x = node.in(0);
  const Value weight = node.in(weight_input);
  const Value x_zero = Laid(node.optional(2), 1, x.rank());
  const Value weight_zero = Laid(node.optional(weight_zero_input), 0, weight.rank());
  if (const Value sums = ConvolveBytes(node, x, weight, x_zero, weight_zero)) return sums;
  // f64 holds the sums exactly.
  const Value one = Fill(node.module, {}, 1, DType::kF64);
  const Value sums = Convolve(node, frontend::Dequantize(x, one, x_zero),
                              frontend::Dequantize(weight, one, weight_zero), {});
  return Cast(Cast(sums, DType::kI64), DType::kI32);
}

// For an op whose inputs start with x, its scale and its zero point, and the same of a weight. The
// axes say along which axis of `sums` each one's scale lies.
Value ScaleOfSums(const Node& node, Value sums, int64_t x_axis, int64_t weight_axis) {
  return Cast(Laid(node.in(1), x_axis, sums.rank()), DType::kF32) *
         Cast(Laid(node.in(4), weight_axis, sums.rank()), DType::kF32);
}

// The scales are f32, and so is this arithmetic: in f64, a tie would be a little off, and round the
// other way. The result's scale and zero point are the inputs from `first` on.
Value Requantised(const Node& node, Value sums, Value scale, size_t first, int64_t axis) {
  const Value steps = Cast(sums, DType::kF32) *
                      (scale / Cast(Laid(node.in(first), axis, sums.rank()), DType::kF32));
  return frontend::Quantize(steps, ScalarLike(steps, 1),
                            Laid(node.in(first + 1), axis, sums.rank()));
}

Value QuantisedMatmul(const Node& node) {
  const Value sums = MultiplyBytes(node.in(0), node.optional(2), node.in(3), node.optional(5));
  return Requantised(node, sums, ScaleOfSums(node, sums, -2, -1), 6, -2);
}

Value QuantisedConvolution(const Node& node) {
  Value sums = ConvolveInputs(node, 3, 5);
  if (node.optional(8)) sums = sums + aten::Along(node.in(8), 1, sums.rank());
  return Requantised(node, sums, ScaleOfSums(node, sums, 1, 1), 6, 1);
}

Value QuantisedGemm(const Node& node) {
  const auto factor = [&](size_t input, const char* transposes) {
    Require(node.in(input).rank() == 2, "needs matrices, not ", node.in(input));
    return node[transposes].boolean() ? SwapAxes(node.in(input), 0, 1) : node.in(input);
  };
  Value sums =
      MultiplyBytes(factor(0, "transA"), node.optional(2), factor(3, "transB"), node.optional(5));
  if (node.optional(6)) sums = sums + node.in(6);
  const Value scale = aten::Scaled(ScaleOfSums(node, sums, -2, -1), node["alpha"].scalar());
  return node.optional(8) ? Requantised(node, sums, scale, 7, -2) : Cast(sums, DType::kF32) * scale;
}

// `x` is its bytes, scale and zero point. The other three are inputs of the node.
Value ProductInFloats(const Node& node, const Items& x, size_t scale, size_t zero, size_t bias) {
  const Value sums = MultiplyBytes(x[0].tensor, x[2].tensor, node.in(1), node.optional(zero));
  const Value y =
      Cast(sums, DType::kF32) * (Cast(Laid(x[1].tensor, -2, sums.rank()), DType::kF32) *
                                 Cast(Laid(node.in(scale), -1, sums.rank()), DType::kF32));
  const Value result = Cast(y, node.in(scale).dtype());
  return node.optional(bias) ? result + node.in(bias) : result;
}

// The tensor whose bytes, scale and zero point are the inputs from `first` on.
Value FloatsFrom(const Node& node, size_t first) {
  return frontend::Dequantize(node.in(first), Reshape(node.in(first + 1), {}),
                              Laid(node.optional(first + 2), 0, 1));
}

Value BytesFor(const Node& node, Value y, size_t scale, DType dtype) {
  return frontend::Quantize(y, Reshape(node.in(scale), {}),
                            Reshape(ZeroOr(node.optional(scale + 1), node.module, dtype), {}));
}

// Such as QLinearAdd, which is Add between dequantising and quantising.
Value OnBytes(const Node& node) {
  const std::string name = node.op_type.substr(std::string_view("com.microsoft.QLinear").size());
  const bool is_last = CodeIn(node, "channels_last") != 0;
  Value x = FloatsFrom(node, 0);
  if (name == "Softmax" && node["opset"].integer() < 13 && node.Axis(x.rank()) != x.rank() - 1)
    Unsupported("a softmax over several axes is not supported");
  if (is_last) x = aten::MoveAxes(x, NormalizeAxis(-1, x.rank()), NormalizeAxis(1, x.rank()));
  const bool is_binary = name == "Add" || name == "Mul";
  Value y = ConvertAs(node, name, is_binary ? Items{x, FloatsFrom(node, 3)} : Items{x})[0].tensor;
  if (is_last) y = aten::MoveAxes(y, 1, y.rank() - 1);
  return BytesFor(node, y, is_binary ? 6 : 3, node.in(0).dtype());
}

Value ConcatBytes(const Node& node) {
  Items pieces;
  for (size_t first = 2; first < node.inputs.size(); first += 3)
    pieces.emplace_back(FloatsFrom(node, first));
  return BytesFor(node, ConvertAs(node, "Concat", pieces)[0].tensor, 0, node.in(2).dtype());
}

// ONNX Runtime also rounds each step's inputs, which the op does not promise and Frit does not do.
Items QuantisedLstm(const Node& node) {
  Items inputs = node.inputs;
  for (const size_t input : {1, 2}) {
    const auto by_output = [&](size_t coefficient) {
      const Value each = node.in(coefficient);
      return Reshape(each, {each.dim(0), 1, each.rank() > 1 ? each.dim(1) : 1});
    };
    inputs[input] = SwapAxes(
        frontend::Dequantize(node.in(input), by_output(6 + 2 * input), by_output(7 + 2 * input)), 1,
        2);
  }
  inputs.resize(8);
  return ConvertAs(node, "LSTM", inputs, {{"layout", 0}});
}

const bool kRegistered = [] {
  DefineMany("QuantizeLinear com.microsoft.QuantizeLinear", Quantise);
  Define("DequantizeLinear com.microsoft.DequantizeLinear", Dequantise);
  DefineMany("DynamicQuantizeLinear", [](const Node& node) { return QuantiseByRange(node.in(0)); });
  Define("MatMulInteger", [](const Node& node) {
    return MultiplyBytes(node.in(0), node.optional(2), node.in(1), node.optional(3));
  });
  Define("ConvInteger", [](const Node& node) { return ConvolveInputs(node, 1, 3); });
  Define("QLinearMatMul", QuantisedMatmul);
  Define("QLinearConv", QuantisedConvolution);
  Define("com.microsoft.QGemm", QuantisedGemm);
  Define("com.microsoft.DynamicQuantizeMatMul", [](const Node& node) {
    return ProductInFloats(node, QuantiseByRange(node.in(0)), 2, 3, 4);
  });
  Define("com.microsoft.MatMulIntegerToFloat", [](const Node& node) {
    return ProductInFloats(node, {node.in(0), node.in(2), node.optional(4)}, 3, 5, 6);
  });
  for (const char* name :
       {"Add", "Mul", "Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool"}) {
    Define(absl::StrCat("com.microsoft.QLinear", name), OnBytes);
  }
  Define("com.microsoft.QLinearConcat", ConcatBytes);
  DefineMany("com.microsoft.DynamicQuantizeLSTM", QuantisedLstm);
  return true;
}();

}  // namespace
}  // namespace frit::onnx_import
