#pragma once

#include <bit>
#include <cstdint>
#include <vector>

// Shared by the doubles of cuBLASLt and cuDNN.
namespace frit::cuda {

// Keeps 11 significant bits, as a tensor core does of an f32.
inline void RoundToTf32(std::vector<double>& values) {
  for (double& value : values) {
    value = std::bit_cast<double>(std::bit_cast<uint64_t>(value) >> 42 << 42);
  }
}

}  // namespace frit::cuda
