#include "frit/backends/cuda/libraries/library_kernel.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "frit/backends/cuda/driver/device.h"
#include "frit/backends/cuda/driver/driver.h"
#include "frit/ir/error.h"

namespace frit::cuda {
namespace {

WrittenOutPlanner plan_written_out = nullptr;

int64_t BytesToAlign(const std::byte* address, int64_t alignment) {
  return static_cast<int64_t>(-reinterpret_cast<uintptr_t>(address) % alignment);
}

// The op alone, from the kernel's reads and constants to its writes.
std::unique_ptr<Module> ProgramOf(const Op& op, const hlir::BuiltKernel& built,
                                  const LibraryCall& call) {
  auto module = std::make_unique<Module>();
  Values inputs;
  const auto add_input = [&](const TensorType& type) {
    inputs.push_back(module->body().AddInput(type, absl::StrCat("input", inputs.size())));
  };
  for (Value read : built.reads) add_input(read.type());
  for (const Tensor& constant : built.constants) add_input(constant.type());
  Values operands = op.operands();
  for (Value& operand : operands) {
    const auto read = std::ranges::find(built.reads, operand);
    operand =
        read != built.reads.end() ? inputs[read - built.reads.begin()] : call.unpack(inputs.back());
  }
  Op& copy = module->CreateCopy(op, operands, [](const Size& size) { return Size(size.Pin()); });
  copy.set_api("");
  Values results;
  std::vector<OutputName> names;
  for (Value write : built.writes) {
    names.push_back({absl::StrCat("output", results.size())});
    results.push_back(copy.result(write.index()));
  }
  module->SetOutputs(std::move(results), std::move(names));
  return module;
}

class LibraryKernel : public runtime::Kernel {
 public:
  LibraryKernel(const Op& op, std::string cache_dir, const hlir::BuiltKernel& built,
                LibraryCall call)
      : call_(std::move(call)),
        api_(op.api()),
        program_(ProgramOf(op, built, call_)),
        cache_dir_(std::move(cache_dir)) {
    for (Value input : program_->body().inputs()) bytes_.push_back(input.type().num_bytes());
    for (Value write : built.writes) bytes_.push_back(write.type().num_bytes());
  }

  int64_t scratch_bytes() const override { return call_.workspace_bytes + kWorkspaceAlignment; }

  void Prepare() const override { PlanOnCurrentGpu(); }

  // Only a slice at an odd offset is unaligned. That is too rare to reserve room for, so it goes
  // through memory from the stream's own pool.
  void Run(const runtime::Launch& launch) const override {
    // A kernel that wraps this one may not have passed `Prepare` on.
    const Enqueue& enqueue = PlanOnCurrentGpu();
    const size_t first_write = program_->body().inputs().size();
    absl::InlinedVector<std::byte*, 16> buffers(launch.buffers, launch.buffers + bytes_.size());
    for (size_t index = 0; index < buffers.size(); ++index) {
      if (BytesToAlign(buffers[index], kBufferAlignment) == 0) continue;
      buffers[index] = AllocateInOrder(bytes_[index], launch.stream);
      if (index < first_write)
        launch.stream.Copy(buffers[index], launch.buffers[index], bytes_[index]);
    }
    enqueue(buffers.data(), launch.scratch + BytesToAlign(launch.scratch, kWorkspaceAlignment),
            launch.stream);
    for (size_t index = 0; index < buffers.size(); ++index) {
      if (buffers[index] == launch.buffers[index]) continue;
      if (index >= first_write)
        launch.stream.Copy(launch.buffers[index], buffers[index], bytes_[index]);
      FreeInOrder(buffers[index], launch.stream);
    }
  }

 private:
  const Enqueue& PlanOnCurrentGpu() const {
    const std::lock_guard lock(planning_);
    Enqueue& enqueue = by_gpu_[CurrentGpu()];
    if (enqueue) return enqueue;
    const absl::StatusOr<Enqueue> planned = Guard(call_.plan);
    if (!absl::IsUnimplemented(planned.status()) || plan_written_out == nullptr)
      return enqueue = OrThrow(planned);
    const std::string_view reason = planned.status().message();
    WarnOnce(absl::StrCat("slower generated kernels replace a call of ", api_, ": ",
                          reason.substr(0, reason.find('\n'))));
    return enqueue = plan_written_out(*program_, cache_dir_);
  }

  LibraryCall call_;
  std::string api_;
  std::unique_ptr<Module> program_;
  std::string cache_dir_;
  Ints bytes_;
  mutable std::mutex planning_;
  mutable std::map<int, Enqueue> by_gpu_;
};

}  // namespace

hlir::BuiltKernel WithLibraryKernel(const Op& op, const hlir::BuildOptions& options,
                                    hlir::BuiltKernel built, LibraryCall call) {
  built.kernel = std::make_shared<LibraryKernel>(op, options.cache_dir, built, std::move(call));
  return built;
}

bool SetWrittenOutPlanner(WrittenOutPlanner planner) {
  return (plan_written_out = planner) != nullptr;
}

}  // namespace frit::cuda
