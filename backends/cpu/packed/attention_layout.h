#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "frit/backends/cpu/packed/routines.h"
#include "frit/hlir/backend.h"
#include "frit/ir/strided/view.h"

namespace frit::cpu::packed {

// An attention op as a stack of matrices, which is how both of its kernels see it.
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
    kOut,
    kLogSumExp,
    kNumOperands
  };

  // One matrix of the stack, from its first query on. A mask is [keys, queries], and may be null.
  // If the keys and the values are f16, their pointers are only cast to floats.
  struct Matrices {
    std::array<Strided<const float>, kNumOperands> of;
    // Those that take part.
    int64_t keys;
    const Strided<const float>& operator[](Operand operand) const { return of[operand]; }
  };

  // Sets all of `built` but its kernel.
  AttentionLayout(const Op& op, hlir::BuiltKernel& built);

  Matrices MatricesOf(int64_t matrix, int64_t first_query, std::byte* const* buffers) const;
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

 private:
  std::array<View, kNumOperands> views_;
  std::array<int, kNumOperands> slots_;
  Shape batch_;
};

}  // namespace frit::cpu::packed
