#pragma once

#include <cstddef>
#include <cstdint>

#include "frit/backends/cpu/packed/routines.h"

// Copies the right-hand factor of a product into panels.
namespace frit::cpu::packed {

// A matrix of f32 or halves. Strides count elements.
struct MatrixBytes {
  const std::byte* data;
  int64_t element_bytes;
  int64_t row_stride;
  int64_t column_stride;

  MatrixBytes From(int64_t row, int64_t column) const {
    return {data + (row * row_stride + column * column_stride) * element_bytes, element_bytes,
            row_stride, column_stride};
  }
};

// Copies a corner of `from` into rows of `width` elements, and pads them with zeros.
void PackPanel(const MatrixBytes& from, int64_t rows, int64_t columns, int64_t width, std::byte* to,
               const Routines& routines);

}  // namespace frit::cpu::packed
