#include "frit/backends/cpu/generated/generated_kernel.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "frit/ir/error.h"
#include "frit/ir/process/interruption.h"
#include "frit/ir/tensor/shape.h"

namespace frit::cpu {
namespace {

// A long kernel runs in slices, between which it can be interrupted. These count work in the
// smallest tasks, which take a few microseconds.
constexpr int64_t kLongKernel = 16384;
constexpr int64_t kSlice = 32;

class GeneratedKernel : public runtime::Kernel {
 public:
  GeneratedKernel(const KernelCode& code, int num_threads)
      : num_units_(code.num_units),
        num_tasks_(static_cast<int>(std::min<int64_t>({code.max_tasks, num_units_, num_threads}))),
        num_slices_(code.max_tasks < kLongKernel ? 1 : code.max_tasks / kSlice),
        task_scratch_(code.scratch_bytes_per_task) {
    const size_t size = code.image.size();
    void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) OrThrow(absl::ErrnoToStatus(errno, "cannot map a kernel"));
    image_.reset(pages, [size](void* mapped) { munmap(mapped, size); });
    std::memcpy(pages, code.image.data(), size);
    if (mprotect(pages, size, PROT_READ | PROT_EXEC) != 0) {
      OrThrow(absl::ErrnoToStatus(errno, "cannot make a kernel executable"));
    }
  }

  void Run(const runtime::Launch& launch) const override {
    launch.pool.ParallelFor(num_tasks_, [&](int task) {
      const int64_t end = num_units_ * (task + 1) / num_tasks_;
      const int64_t slice = CeilDiv(num_units_, num_slices_);
      for (int64_t begin = num_units_ * task / num_tasks_; begin < end; begin += slice) {
        if (num_slices_ > 1 && IsInterrupted()) return;
        const KernelCall call{.buffers = launch.buffers,
                              .scratch = launch.scratch + task * task_scratch_,
                              .state = launch.state,
                              .first_error = launch.first_error,
                              .begin = begin,
                              .end = std::min(begin + slice, end),
                              .apply_to_floats = ApplyScalarOp,
                              .apply_to_ints = ApplyScalarOp};
        reinterpret_cast<void (*)(const KernelCall*)>(image_.get())(&call);
      }
    });
  }

  int64_t scratch_bytes() const override { return num_tasks_ * task_scratch_; }

 private:
  std::shared_ptr<void> image_;
  int64_t num_units_;
  int num_tasks_;
  int64_t num_slices_;
  int64_t task_scratch_;
};

}  // namespace

std::string SerializeKernelCode(const KernelCode& code) {
  return absl::StrCat(code.num_units, " ", code.max_tasks, " ", code.scratch_bytes_per_task, " ",
                      code.image);
}

KernelCode ParseKernelCode(std::string_view bytes) {
  const std::vector<std::string_view> fields = absl::StrSplit(bytes, absl::MaxSplits(' ', 3));
  KernelCode code{std::string(fields.back())};
  Require(fields.size() == 4 && absl::SimpleAtoi(fields[0], &code.num_units) &&
              absl::SimpleAtoi(fields[1], &code.max_tasks) &&
              absl::SimpleAtoi(fields[2], &code.scratch_bytes_per_task),
          "a stored kernel is damaged");
  return code;
}

std::shared_ptr<const runtime::Kernel> LoadKernel(const KernelCode& code, int num_threads) {
  return std::make_shared<GeneratedKernel>(code, num_threads);
}

}  // namespace frit::cpu
