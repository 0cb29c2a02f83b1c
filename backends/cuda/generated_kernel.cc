#include "frit/backends/cuda/generated_kernel.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "frit/backends/cuda/driver/device.h"
#include "frit/backends/cuda/driver/driver.h"

namespace frit::cuda {
namespace {

// A launch's sizes, as they are in one call.
struct BoundLaunch {
  Function* function;
  const KernelLaunch* launch;
  int64_t blocks;
  Ints offsets;
  Ints numbers;
};

std::vector<BoundLaunch> BindLaunches(const GeneratedCode::Variant& variant, const Ints& values) {
  const SizeValues value_of(values);
  std::vector<BoundLaunch> launches;
  for (size_t index = 0; index < variant.functions.size(); ++index) {
    const KernelLaunch& launch = variant.plan.launches[index];
    BoundLaunch bound{
        variant.functions[index], &launch, value_of(launch.blocks), {}, {launch.number}};
    if (bound.blocks == 0) continue;
    CheckBlocks(bound.blocks);
    for (const Pointer& pointer : launch.pointers)
      bound.offsets.push_back(value_of(pointer.offset));
    for (const Size& size : launch.sizes) bound.numbers.push_back(value_of(size));
    launches.push_back(std::move(bound));
  }
  return launches;
}

void Enqueue(const BoundLaunch& bound, const runtime::Launch& launch) {
  constexpr size_t kManyArguments = 72;
  const KernelLaunch& step = *bound.launch;
  absl::InlinedVector<std::byte*, kManyArguments> addresses;
  for (const Pointer& pointer : step.pointers) {
    std::byte* start =
        pointer.buffer == Pointer::kScratch ? launch.scratch : launch.buffers[pointer.buffer];
    addresses.push_back(start + bound.offsets[addresses.size()]);
  }
  if (step.is_plain_copy && addresses[0] == addresses[1]) return;
  runtime::RunState* state = launch.state;
  uint32_t first_error = launch.first_error;
  absl::InlinedVector<void*, kManyArguments> arguments;
  for (std::byte*& address : addresses) arguments.push_back(static_cast<void*>(&address));
  arguments.insert(arguments.end(), {static_cast<void*>(&state), &first_error});
  for (const int64_t& number : bound.numbers) arguments.push_back(const_cast<int64_t*>(&number));
  FRIT_CUDA_CALL(cuLaunchKernel, bound.function->Load(), bound.blocks, 1, 1, step.threads, 1, 1,
                 /*sharedMemBytes=*/0, NativeStream(launch.stream), arguments.data(), nullptr);
}

class GeneratedKernel : public runtime::Kernel {
 public:
  GeneratedKernel(std::shared_ptr<const GeneratedCode> code, Ints values)
      : code_(std::move(code)),
        values_(std::move(values)),
        expected_(BindLaunches(code_->expected(), values_)),
        scratch_bytes_(SizeValues(values_)(code_->expected().plan.scratch_bytes)) {}

  void Prepare() const override {
    for (const BoundLaunch& bound : expected_) bound.function->Load();
  }

  void Run(const runtime::Launch& launch) const override {
    const GeneratedCode::Variant& variant = code_->VariantFor(launch);
    if (&variant == &code_->expected()) {
      for (const BoundLaunch& bound : expected_) Enqueue(bound, launch);
    } else {
      for (const BoundLaunch& bound : BindLaunches(variant, values_)) Enqueue(bound, launch);
    }
  }

  int64_t scratch_bytes() const override { return scratch_bytes_; }

 private:
  std::shared_ptr<const GeneratedCode> code_;
  Ints values_;
  std::vector<BoundLaunch> expected_;
  int64_t scratch_bytes_;
};

}  // namespace

GeneratedCode::GeneratedCode(Planner planner, Ints alignments, std::string arch,
                             std::shared_ptr<Symbols> symbols)
    : symbols_(std::move(symbols)),
      planner_(std::move(planner)),
      alignments_(std::move(alignments)),
      arch_(std::move(arch)),
      expected_(MakeVariant(alignments_)) {}

GeneratedCode::Variant GeneratedCode::MakeVariant(const Ints& alignments) const {
  Variant variant{planner_(alignments)};
  for (const KernelLaunch& launch : variant.plan.launches) {
    variant.functions.push_back(&Function::For(launch, arch_));
  }
  return variant;
}

const GeneratedCode::Variant& GeneratedCode::VariantFor(const runtime::Launch& launch) const {
  const auto alignment = [&](size_t buffer) {
    return std::min(
        alignments_[buffer],
        KnownAlignment(reinterpret_cast<uintptr_t>(launch.buffers[buffer]) % kVectorBytes));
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

std::shared_ptr<const runtime::Kernel> BindKernel(std::shared_ptr<const GeneratedCode> code,
                                                  Ints values) {
  return std::make_shared<GeneratedKernel>(std::move(code), std::move(values));
}

}  // namespace frit::cuda
