#include "frit/compiler/plan/memory_kernels.h"

#include <algorithm>

#include "frit/ir/tensor/shape.h"

namespace frit::compiler {
namespace {

// Calls `move(launch, offset, bytes)` on pieces that cover the buffer.
template <typename Move>
class MemoryKernel : public runtime::Kernel {
 public:
  MemoryKernel(int64_t bytes, const runtime::Device& device, Move move)
      : bytes_(bytes), is_host_(device.uses_host_memory()), move_(move) {}

  void Run(const runtime::Launch& launch) const override {
    // One core cannot fill the memory bus, but a smaller piece is not worth waking another for.
    constexpr int64_t kLeastPiece = 256 << 10;
    const int count = std::min<int64_t>(launch.pool.num_threads(), bytes_ / kLeastPiece);
    if (!is_host_ || count <= 1) return move_(launch, 0, bytes_);
    const int64_t piece = RoundUp(CeilDiv(bytes_, count), 64);
    launch.pool.ParallelFor(count, [&](int index) {
      move_(launch, index * piece, std::min(piece, bytes_ - index * piece));
    });
  }

 private:
  int64_t bytes_;
  bool is_host_;
  Move move_;
};

}  // namespace

std::shared_ptr<const runtime::Kernel> CopyKernel(int64_t bytes, const runtime::Device& device) {
  const auto copy = [](const runtime::Launch& launch, int64_t offset, int64_t count) {
    launch.stream.Copy(launch.buffers[1] + offset, launch.buffers[0] + offset, count);
  };
  return std::make_shared<MemoryKernel<decltype(copy)>>(bytes, device, copy);
}

std::shared_ptr<const runtime::Kernel> FillKernel(uint8_t value, int64_t bytes,
                                                  const runtime::Device& device) {
  const auto fill = [value](const runtime::Launch& launch, int64_t offset, int64_t count) {
    launch.stream.Fill(launch.buffers[0] + offset, value, count);
  };
  return std::make_shared<MemoryKernel<decltype(fill)>>(bytes, device, fill);
}

}  // namespace frit::compiler
