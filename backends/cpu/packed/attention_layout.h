#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "frit/backends/cpu/packed/routines.h"
#include "frit/hlir/backend.h"
#include "frit/ir/strided/view.h"

namespace frit::cpu::packed {

// With factors, masks and the scale within `kModerate`, a masked score stays far below any score
// over `kLiveScore`, so its weight is exactly 0.
inline constexpr float kModerate = 1e8f;
inline constexpr float kMasked = -1e30f;
inline constexpr float kLiveScore = -1e29f;

template <typename T>
Strided<T> FromRow(Strided<T> matrix, int64_t row) {
  if (matrix.data != nullptr) matrix.data += row * matrix.row_stride;
  return matrix;
}

// An attention op or its gradient as a stack of matrices, which is how their kernels see them.
class AttentionLayout {
 public:
  // The kernel's buffers. The first three are in the order of `Attention::Role`.
  enum Operand : uint8_t {
    kQuery,
    kKey,
    kValue,
    kFill,
    kBias,
    kLength,
    kSeed,
    // The result, or the gradient that a backward op is given.
    kOut,
    kLogSumExp,
    kOfQuery,
    kOfKey,
    kOfValue,
    kNumOperands
  };

  // One matrix of the stack, from its first query on. A mask is [keys, queries], and may be null.
  // If the keys and the values are f16, their pointers are only cast to floats.
  struct Matrices {
    std::array<Strided<const float>, kNumOperands> of;
    // Those that take part.
    int64_t keys;
    int64_t first_query;
    // That query's, as dropout counts rows.
    int64_t row;
    uint64_t seed;
    const Strided<const float>& operator[](Operand operand) const { return of[operand]; }
  };

  // Sets all of `built` but its kernel.
  AttentionLayout(const Op& op, hlir::BuiltKernel& built);

  Matrices MatricesOf(int64_t matrix, int64_t first_query, std::byte* const* buffers) const;
  uint32_t DropoutWord(const Matrices& of, int64_t query) const;
  bool HasDenseRows(Operand operand) const { return views_[operand].strides.back() == 1; }

  int64_t matrices;
  int64_t queries;
  int64_t keys;
  int64_t depth;
  int64_t value_size;
  bool has_f16_keys;
  float scale;
  // A softmax is divided by at least this.
  float least_sum;
  bool nan_rows_give_zeros;
  Dropout dropout;
  // The forward op also has that mask as its `kFill`, and only that if its queries are heads.
  bool is_causal;
  // For a gradient: how many matrices in a row share their keys and values.
  int64_t sharers = 1;

 private:
  std::array<View, kNumOperands> views_;
  std::array<int, kNumOperands> slots_;
  Shape batch_;
};

}  // namespace frit::cpu::packed
