#pragma once

#include <string_view>

#include "frit/frontend/quantized/blocks.h"
#include "frit/ir/primitives/primitives.h"

// The ops on quantised numbers. Each is a composite, so its decomposition is its meaning. A
// quantised layer is an ordinary product of their results, which a target's passes then recognise.
namespace frit::frontend {

inline constexpr std::string_view kQuantize = "quantize";
inline constexpr std::string_view kDequantize = "dequantize";
inline constexpr std::string_view kDequantizeGroups = "dequantize_groups";
inline constexpr std::string_view kRoundBlocks = "round_blocks";
inline constexpr std::string_view kIntegerMatmul = "integer_matmul";
inline constexpr std::string_view kIntegerConv2d = "integer_conv2d";

inline bool IsQuantizedOp(const Op& op) {
  return op.Is(kQuantize) || op.Is(kDequantize) || op.Is(kDequantizeGroups) ||
         op.Is(kRoundBlocks) || op.Is(kIntegerMatmul) || op.Is(kIntegerConv2d);
}

inline bool IsByte(DType dtype) { return dtype == DType::kU8 || dtype == DType::kI8; }

// round(x / scale) + zero, held within the range of `zero`'s dtype, or of `bits` of it if that is
// not 0. Ties round to even. The operands broadcast.
Value Quantize(Value x, Value scale, Value zero, int64_t bits = 0);
// The same for an x that is divided already.
Value RoundedSteps(Value steps, Value zero, int64_t bits = 0);
// (x - zero)·scale, in the scale's dtype. `zero` may be null.
Value Dequantize(Value x, Value scale, Value zero);

// Rows of f32 numbers, stored as unsigned codes. Each number is (code - zero)·scale.
struct Groups {
  // u8[..., bytes]. With 4 bits, the low half of a byte comes first.
  Value codes;
  // [..., groups], for each `size` numbers of a row. The last group may be short.
  Value scales;
  // Of the same shape, or null for the middle code: 8 or 128.
  Value zeros;
  int64_t bits = 8;
  int64_t size = kBlockSize;
  // Whether each block of the result is then multiplied by Hadamard's matrix of 1 and -1.
  bool is_rotated = false;

  Size depth() const { return codes.dim(-1) * (8 / bits); }
};
Groups GroupsOf(const Op& dequantize_groups);
Value Dequantized(const Groups& groups);

// x·factors, with each block rounded to the 255 steps that reach its largest magnitude. `factors`
// is null, or one for each position in a row. A rotated block is rounded in Hadamard's basis, where
// one large number no longer coarsens the others. A block that is not finite becomes NaN.
Value RoundBlocks(Value x, Value factors, bool is_rotated);

// The exact sums of (x - x_zero)·(y - y_zero) over bytes, wrapped to i32. A zero is null, or
// broadcasts to its operand.
Value IntegerMatmul(Value x, Value y, Value x_zero, Value y_zero);
// Likewise, for a `conv2d`. Padding takes no part in a sum.
Value IntegerConv2d(Value x, Value weight, Value x_zero, Value weight_zero, const Window& window,
                    int64_t groups);

}  // namespace frit::frontend
