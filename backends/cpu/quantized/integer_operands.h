#pragma once

#include <cstddef>
#include <cstdint>

#include "frit/backends/cpu/quantized/ops.h"
#include "frit/backends/cpu/quantized/routines.h"
#include "frit/hlir/backend.h"

namespace frit::cpu::quantized {

// What both kernels for an `IntegerLayer` read and write. Their one constant is the weight.
class IntegerOperands {
 public:
  // Sets the reads and the writes of `built`.
  IntegerOperands(const IntegerLayer& layer, Value result, hlir::BuiltKernel& built);

  const packed::Patches& patches() const { return images_.patches; }
  // The result's, as a matrix.
  int64_t rows() const { return rows_; }
  bool has_weight_zero() const { return slots_.weight_zero >= 0; }

  const std::byte* WeightIn(std::byte* const* buffers) const { return buffers[weight_slot_]; }
  ByteImages ImagesIn(std::byte* const* buffers) const;
  // With no sums of rows or columns.
  IntegerEpilogue EpilogueIn(std::byte* const* buffers, int64_t row, int64_t column) const;

 private:
  ByteImages images_;
  IntegerEpilogue epilogue_;
  int64_t rows_;
  int64_t result_width_;
  // -1 for an operand that is absent.
  struct Slots {
    int x_zero, weight_zero, offsets, scale, x_scale, bias, residual;
  } slots_;
  int64_t weight_slot_;
};

}  // namespace frit::cpu::quantized
