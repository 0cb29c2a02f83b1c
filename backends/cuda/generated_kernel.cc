#include "frit/backends/cuda/generated_kernel.h"

#include <algorithm>
#include <numeric>

#include "absl/container/inlined_vector.h"
#include "frit/backends/cuda/driver/device.h"
#include "frit/backends/cuda/driver/driver.h"

namespace frit::cuda {

int64_t AlignmentOf(uint64_t bytes) {
  return static_cast<int64_t>(std::gcd(bytes, uint64_t{kVectorBytes}));
}

GeneratedKernel::GeneratedKernel(Planner planner, Ints alignments, std::string arch)
    : planner_(std::move(planner)),
      alignments_(std::move(alignments)),
      arch_(std::move(arch)),
      expected_(MakeVariant(alignments_)) {}

GeneratedKernel::Variant GeneratedKernel::MakeVariant(const Ints& alignments) const {
  Variant variant{planner_(alignments)};
  for (const KernelLaunch& launch : variant.plan.launches) {
    variant.functions.push_back(&Function::For(launch, arch_));
  }
  return variant;
}

const GeneratedKernel::Variant& GeneratedKernel::VariantFor(const runtime::Launch& launch) const {
  const auto alignment = [&](size_t buffer) {
    return std::min(alignments_[buffer],
                    AlignmentOf(reinterpret_cast<uintptr_t>(launch.buffers[buffer])));
  };
  bool is_expected = true;
  for (size_t buffer = 0; buffer < alignments_.size(); ++buffer) {
    is_expected &= alignment(buffer) == alignments_[buffer];
  }
  if (is_expected) return expected_;
  Ints actual;
  while (actual.size() < alignments_.size()) actual.push_back(alignment(actual.size()));
  const std::lock_guard lock(mutex_);
  if (!others_.contains(actual)) others_[actual] = MakeVariant(actual);
  return others_[actual];
}

void GeneratedKernel::Prepare() const {
  for (Function* function : expected_.functions) function->Load();
}

void GeneratedKernel::Run(const runtime::Launch& launch) const {
  constexpr size_t kManyArguments = 72;
  const auto& [plan, functions] = VariantFor(launch);
  runtime::RunState* state = launch.state;
  uint32_t first_error = launch.first_error;
  for (size_t index = 0; index < functions.size(); ++index) {
    const KernelLaunch& step = plan.launches[index];
    absl::InlinedVector<std::byte*, kManyArguments> addresses;
    for (const auto& [buffer, offset] : step.pointers) {
      addresses.push_back((buffer == Pointer::kScratch ? launch.scratch : launch.buffers[buffer]) +
                          offset);
    }
    if (step.is_plain_copy && addresses[0] == addresses[1]) continue;
    absl::InlinedVector<void*, kManyArguments> arguments;
    for (std::byte*& address : addresses) arguments.push_back(static_cast<void*>(&address));
    int64_t number = step.number;
    arguments.insert(arguments.end(), {static_cast<void*>(&state), &first_error, &number});
    FRIT_CUDA_CALL(cuLaunchKernel, functions[index]->Load(), step.blocks, 1, 1, step.threads, 1, 1,
                   /*sharedMemBytes=*/0, NativeStream(launch.stream), arguments.data(), nullptr);
  }
}

}  // namespace frit::cuda
