#pragma once

#include <atomic>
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

// What a test may change or watch.
struct LibraryDoubles {
  std::atomic<size_t> cudnn_version = 91900;
  // Whether the libraries have no algorithm for any call that is planned from now on.
  std::atomic<bool> decline = false;
  // The calls that were enqueued or recorded.
  std::atomic<int64_t> cudnn_graphs = 0;
  std::atomic<int64_t> matmuls = 0;
};
inline LibraryDoubles library_doubles;

}  // namespace frit::cuda
