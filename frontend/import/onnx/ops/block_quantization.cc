// ONNX Runtime's ops on weights that have a scale for each block of a row.

#include "frit/frontend/import/onnx/node.h"
#include "frit/frontend/quantized/ops.h"

namespace frit::onnx_import {
namespace {

using aten::Narrow;
using aten::Spliced;

// Each byte of the last axis as 8 / `bits` of them, the low bits first. It keeps `count`.
Value Unpacked(Value bytes, int64_t bits, Size count) {
  const int64_t last = bytes.rank() - 1;
  if (bits < 8) {
    const Value shifts = Cast(Arange(bytes.module(), 8 / bits) * bits, DType::kU8);
    const Value parts =
        Binary(ScalarOp::kShiftRight, aten::Unsqueeze(bytes, last + 1), shifts) & ((1 << bits) - 1);
    bytes = Reshape(parts, Spliced(bytes.sizes(), last, last + 1, {bytes.dim(last) * (8 / bits)}));
  }
  return Narrow(bytes, last, 0, count);
}

int64_t BitsOf(const Node& node) {
  const int64_t bits = node["bits"].integer();
  Require(bits == 2 || bits == 4 || bits == 8, "'bits' must be 2, 4 or 8, not ", bits);
  return bits;
}

int64_t BlockSizeOf(const Node& node) {
  const int64_t size = node["block_size"].integer();
  Require(size >= 16 && size <= kMaxElements && (size & (size - 1)) == 0,
          "'block_size' must be a power of two from 16 on, not ", size);
  return size;
}

// The f32 matrix [rows, depth] that the node's packed operands stand for. `zeros` may be null.
Value MatrixOf(const Node& node, Value codes, Value scales, Value zeros, int64_t rows,
               int64_t depth) {
  const int64_t bits = BitsOf(node);
  const int64_t size = BlockSizeOf(node);
  const int64_t count = CeilDiv(depth, size);
  const auto by_row = [&](Value each) {
    Require(rows > 0 && each.numel() % rows == 0, each, " does not have ", rows, " rows");
    return Reshape(each, {rows, each.numel() / rows});
  };
  frontend::Groups groups{by_row(codes), by_row(scales), zeros ? by_row(zeros) : zeros, bits, size};
  if (zeros && zeros.dtype() == DType::kU8) groups.zeros = Unpacked(groups.zeros, bits, count);
  if (bits == 2 || depth * bits % 8 != 0) {
    groups.codes = Unpacked(groups.codes, bits, depth);
    groups.bits = 8;
    if (!zeros) groups.zeros = Fill(node.module, {rows, count}, 1 << (bits - 1), DType::kU8);
  }
  // The last block is padded.
  groups.codes = Narrow(groups.codes, 1, 0, depth * groups.bits / 8);
  return Dequantized(groups);
}

Value MultiplyByBlocks(const Node& node) {
  if (node.optional(4)) Unsupported("g_idx is not supported");
  if (node["weight_prepacked"].boolean())
    Unsupported("a weight that is packed for a GPU is not supported");
  const int64_t depth = node["K"].integer();
  CheckShape({node["N"].integer(), depth});
  const Value weight =
      MatrixOf(node, node.in(1), node.in(2), node.optional(3), node["N"].integer(), depth);
  Value x = Cast(node.in(0), DType::kF32);
  Require(x.rank() >= 1, "cannot multiply ", x);
  const Sizes shape = Spliced(x.sizes(), x.rank() - 1, x.rank(), {weight.dim(0)});
  x = Reshape(x, {aten::CountOver(x, Iota(x.rank() - 1)), x.dim(-1)});
  // This level lets the input be as coarse as int8.
  constexpr int64_t kInt8Accuracy = 4;
  if (node["accuracy_level"].integer() == kInt8Accuracy && depth % frontend::kBlockSize == 0 &&
      BlockSizeOf(node) >= frontend::kBlockSize) {
    x = frontend::RoundBlocks(x, {}, /*is_rotated=*/false);
  }
  const Value y = Matmul(x, weight, false, true);
  return Cast(Reshape(node.optional(5) ? y + Cast(node.in(5), DType::kF32) : y, shape),
              node.in(0).dtype());
}

// `data` holds one element in each byte, and so do the zero points.
Value TableOf(const Node& node, int64_t axis) {
  const Value data = node.in(0);
  const int64_t size = BlockSizeOf(node);
  const bool is_whole = data.dim(axis) % size == 0;
  const auto spread = [&](Value each) {
    return is_whole ? aten::Unsqueeze(each, axis + 1)
                    : aten::IndexSelect(each, axis, Arange(node.module, data.dim(axis)) / size);
  };
  const Value blocks =
      is_whole ? Reshape(data, Spliced(data.sizes(), axis, axis + 1, {data.dim(axis) / size, size}))
               : data;
  return Reshape(frontend::Dequantize(blocks, spread(aten::Widen(node.in(2))),
                                      node.optional(3) ? spread(node.in(3)) : Value()),
                 data.sizes());
}

// An index that is out of range fails the run, where ONNX Runtime may give zeros.
Value LookUpBlocks(const Node& node) {
  const Value data = node.in(0);
  const int64_t axis = NormalizeAxis(node["gather_axis"].integer(), data.rank());
  const int64_t quantised_axis = NormalizeAxis(node["quantize_axis"].integer(), data.rank());
  Value table;
  if (node.inputs[0].has_four_bits) {
    table = TableOf(node, quantised_axis);
  } else {
    Require(data.dtype() == DType::kU8 && quantised_axis == data.rank() - 1,
            "its data must be int4, uint4, or u8 with blocks along the last axis");
    const int64_t depth = data.size(-1) * 8 / BitsOf(node);
    const int64_t rows = aten::CountOver(data, Iota(quantised_axis)).Pin();
    table = Reshape(MatrixOf(node, data, node.in(2), node.optional(3), rows, depth),
                    Spliced(data.sizes(), quantised_axis, data.rank(), {depth}));
  }
  return Cast(aten::IndexSelect(table, axis, Wrapped(node.in(1), table.dim(axis))),
              node.in(2).dtype());
}

const bool kRegistered = [] {
  Define("com.microsoft.MatMulNBits", MultiplyByBlocks);
  Define("com.microsoft.GatherBlockQuantized", LookUpBlocks);
  return true;
}();

}  // namespace
}  // namespace frit::onnx_import
