// Usage: read_bandwidth MEGABYTES THREADS
// Prints the most bytes per second at which the threads read a buffer of that size.

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <iostream>
#include <thread>
#include <vector>

#include "absl/strings/numbers.h"

namespace {

constexpr size_t kLine = 64;
// A core fetches more from several places at once than from one.
constexpr size_t kStreams = 4;
constexpr int kRounds = 15;

void ReadEachLine(const volatile char* data, size_t size) {
  const size_t stream_size = size / kStreams;
  for (size_t offset = 0; offset < stream_size; offset += kLine) {
    for (size_t stream = 0; stream < kStreams; ++stream) {
      static_cast<void>(data[stream * stream_size + offset]);
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  size_t megabytes = 0;
  size_t threads = 0;
  if (argc != 3 || !absl::SimpleAtoi(argv[1], &megabytes) || !absl::SimpleAtoi(argv[2], &threads) ||
      threads == 0) {
    std::cerr << "it takes a number of megabytes and of threads\n";
    return 1;
  }
  const size_t size = megabytes * 1'000'000;
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    std::cerr << "cannot allocate the buffer\n";
    return 1;
  }
  madvise(memory, size, MADV_HUGEPAGE);
  std::memset(memory, 1, size);
  double best = 0;
  for (int round = 0; round < kRounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    {
      std::vector<std::jthread> readers;
      readers.reserve(threads);
      for (size_t i = 0; i < threads; ++i) {
        readers.emplace_back(ReadEachLine, static_cast<char*>(memory) + size / threads * i,
                             size / threads);
      }
    }
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, static_cast<double>(size) / time.count());
  }
  std::cout << best << "\n";
  return 0;
}
