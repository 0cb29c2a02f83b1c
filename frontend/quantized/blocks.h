#pragma once

#include <cstdint>

// What `round_blocks` and its kernels must agree on.
namespace frit::frontend {

// How many neighbours along the last axis are rounded with one scale, or rotated together.
inline constexpr int64_t kBlockSize = 32;
// A block's scale is never less than this over 127, so that its inverse is finite.
inline constexpr float kLeastBlockMagnitude = 1e-30f;

// Multiplies a block by Hadamard's matrix of 1 and -1, with the sums in the order that the ops
// have.
template <typename Number>
void RotateBlock(Number* block) {
  for (int distance = 1; distance < kBlockSize; distance *= 2) {
    for (int pair = 0; pair < kBlockSize / 2; ++pair) {
      Number* const first = block + pair + (pair & -distance);
      const Number difference = first[0] - first[distance];
      first[0] += first[distance];
      first[distance] = difference;
    }
  }
}

}  // namespace frit::frontend
