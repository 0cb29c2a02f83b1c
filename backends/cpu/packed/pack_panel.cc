#include "frit/backends/cpu/packed/pack_panel.h"

#include <cstdint>
#include <cstring>

namespace frit::cpu::packed {
namespace {

template <typename Element>
void CopyElements(const MatrixBytes& from, int64_t rows, int64_t columns, int64_t width,
                  Element* to) {
  const auto* data = reinterpret_cast<const Element*>(from.data);
  const int64_t row_stride = from.row_stride;
  const int64_t column_stride = from.column_stride;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      to[row * width + column] = data[row * row_stride + column * column_stride];
    }
  }
}

}  // namespace

void PackPanel(const MatrixBytes& from, int64_t rows, int64_t columns, int64_t width, std::byte* to,
               const Routines& routines) {
  const int64_t row_bytes = width * from.element_bytes;
  if (columns < width) std::memset(to, 0, rows * row_bytes);
  if (from.column_stride == 1) {
    const int64_t bytes = columns * from.element_bytes;
    for (int64_t row = 0; row < rows; ++row, to += row_bytes) {
      const std::byte* line = from.From(row, 0).data;
      int64_t done = 0;
      // Pieces of a fixed size are copied without a call.
      for (; done + 64 <= bytes; done += 64) {
        std::memcpy(to + done, line + done, 64);
        // The next panel, whose rows are too far apart for the processor to fetch by itself.
        __builtin_prefetch(line + bytes + done, 0, 2);
      }
      if (done < bytes) std::memcpy(to + done, line + done, bytes - done);
    }
  } else if (from.element_bytes == 2) {
    CopyElements(from, rows, columns, width, reinterpret_cast<uint16_t*>(to));
  } else if (from.row_stride == 1) {
    routines.transpose(reinterpret_cast<const float*>(from.data), from.column_stride, columns, rows,
                       reinterpret_cast<float*>(to), width);
  } else {
    CopyElements(from, rows, columns, width, reinterpret_cast<float*>(to));
  }
}

}  // namespace frit::cpu::packed
