#include "frit/backends/cuda/libraries/library_kernel.h"

#include <mutex>

#include "absl/container/inlined_vector.h"
#include "frit/backends/cuda/driver/device.h"
#include "frit/backends/cuda/driver/driver.h"

namespace frit::cuda {
namespace {

int64_t BytesToAlign(const std::byte* address, int64_t alignment) {
  return static_cast<int64_t>(-reinterpret_cast<uintptr_t>(address) % alignment);
}

class LibraryKernel : public runtime::Kernel {
 public:
  LibraryKernel(const hlir::BuiltKernel& built, int64_t workspace_bytes,
                std::function<Enqueue()> plan)
      : workspace_bytes_(workspace_bytes), plan_(std::move(plan)) {
    for (Value read : built.reads) bytes_.push_back(read.type().num_bytes());
    for (const Tensor& constant : built.constants) bytes_.push_back(constant.num_bytes());
    first_write_ = bytes_.size();
    for (Value write : built.writes) bytes_.push_back(write.type().num_bytes());
  }

  int64_t scratch_bytes() const override { return workspace_bytes_ + kWorkspaceAlignment; }

  void Prepare() const override {
    const std::lock_guard lock(planning_);
    CurrentDriver();
    if (!enqueue_) enqueue_ = plan_();
  }

  // Only a slice at an odd offset is unaligned. That is too rare to reserve room for, so it goes
  // through memory from the stream's own pool.
  void Run(const runtime::Launch& launch) const override {
    // A kernel that wraps this one may not have passed the call on.
    Prepare();
    CUstream stream = NativeStream(launch.stream);
    absl::InlinedVector<std::byte*, 8> buffers(launch.buffers, launch.buffers + bytes_.size());
    for (size_t index = 0; index < buffers.size(); ++index) {
      if (BytesToAlign(buffers[index], kBufferAlignment) == 0) continue;
      CUdeviceptr aligned = 0;
      FRIT_CUDA_CALL(cuMemAllocAsync, &aligned, bytes_[index], stream);
      buffers[index] = reinterpret_cast<std::byte*>(aligned);  // NOLINT(performance-no-int-to-ptr)
      if (index >= first_write_) continue;
      launch.stream.Copy(buffers[index], launch.buffers[index], bytes_[index]);
    }
    enqueue_(buffers.data(), launch.scratch + BytesToAlign(launch.scratch, kWorkspaceAlignment),
             stream);
    for (size_t index = 0; index < buffers.size(); ++index) {
      if (buffers[index] == launch.buffers[index]) continue;
      if (index >= first_write_) {
        launch.stream.Copy(launch.buffers[index], buffers[index], bytes_[index]);
      }
      FRIT_CUDA_CALL(cuMemFreeAsync, reinterpret_cast<CUdeviceptr>(buffers[index]), stream);
    }
  }

 private:
  Ints bytes_;
  size_t first_write_;
  int64_t workspace_bytes_;
  std::function<Enqueue()> plan_;
  mutable std::mutex planning_;
  mutable Enqueue enqueue_;
};

}  // namespace

hlir::BuiltKernel WithLibraryKernel(hlir::BuiltKernel built, int64_t workspace_bytes,
                                    std::function<Enqueue()> plan) {
  built.kernel = std::make_shared<LibraryKernel>(built, workspace_bytes, std::move(plan));
  return built;
}

}  // namespace frit::cuda
