#pragma once

#include <algorithm>
#include <cstring>

#include "frit/ir/primitives/primitives.h"

namespace frit::cpu::packed {

// An NHWC image as the left factor of a convolution's GEMM. Each row is the window of one result
// pixel, tap after tap. Only the block that is being multiplied is ever written out.
struct Patches {
  Shape image;
  Shape result;
  Window window;

  bool are_the_pixels() const {
    return window.size == Ints{1, 1} && window.stride == Ints{1, 1} && image[1] == result[1] &&
           image[2] == result[2];
  }

  void CopyBlock(const float* pixels, int64_t first_row, int64_t rows, int64_t start, int64_t end,
                 float* to, int64_t to_stride) const {
    const int64_t channels = image[3];
    for (int64_t count; start < end; start += count, to += count) {
      const int64_t tap = start / channels;
      const int64_t channel = start % channels;
      const int64_t top = tap / window.size[1] * window.dilation[0] - window.pad_before[0];
      const int64_t left = tap % window.size[1] * window.dilation[1] - window.pad_before[1];
      count = std::min(end - start, channels - channel);
      for (int64_t row = 0; row < rows; ++row) {
        const int64_t line = (first_row + row) / result[2];
        const int64_t x = left + (first_row + row) % result[2] * window.stride[1];
        const int64_t y = top + line % result[1] * window.stride[0];
        if (y < 0 || y >= image[1] || x < 0 || x >= image[2]) {
          std::memset(to + row * to_stride, 0, count * sizeof(float));
          continue;
        }
        const int64_t pixel = (line / result[1] * image[1] + y) * image[2] + x;
        std::memcpy(to + row * to_stride, pixels + pixel * channels + channel,
                    count * sizeof(float));
      }
    }
  }
};

}  // namespace frit::cpu::packed
