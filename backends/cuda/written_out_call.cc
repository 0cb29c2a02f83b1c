// Runs as generated kernels a call that a library declines only once it sees the GPU.

#include <utility>

#include "absl/container/flat_hash_map.h"
#include "frit/backends/cuda/driver/device.h"
#include "frit/backends/cuda/driver/driver.h"
#include "frit/backends/cuda/libraries/library_kernel.h"
#include "frit/hlir/kernel_cache.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/views.h"
#include "frit/passes/optimize.h"

namespace frit::cuda {
namespace {

// Buffers are numbered, with the library kernel's own first. No room was planned for the others, so
// each comes from the stream's pool for as long as it is needed.
class WrittenOutCall {
 public:
  WrittenOutCall(const hlir::Graph& graph, const hlir::BuildOptions& options) {
    const Block& body = graph.module().body();
    for (Value input : body.inputs()) NumberOf(input);
    for (Value result : body.results()) NumberOf(result);
    num_given_ = buffers_.size();
    std::vector<hlir::Group> groups = hlir::GroupsOf(body);
    std::erase_if(groups, [](const hlir::Group& group) { return hlir::IsData(*group.ops[0]); });
    for (const hlir::BuiltKernel& built : hlir::GetBackend("cuda").Build(groups, options)) {
      built.kernel->Prepare();
      Step step{built.kernel};
      for (const Values* values : {&built.reads, &built.writes}) {
        for (Value value : *values) step.buffers.push_back(NumberOf(value));
      }
      step.buffers.push_back(buffers_.size());
      buffers_.push_back({built.kernel->scratch_bytes()});
      for (size_t number : step.buffers) buffers_[number].last_step = steps_.size();
      steps_.push_back(std::move(step));
    }
    numbers_.clear();
  }

  void operator()(std::byte* const* given, std::byte* /*workspace*/,
                  runtime::Stream& stream) const {
    std::vector<std::byte*> addresses(given, given + num_given_);
    for (size_t number = num_given_; number < buffers_.size(); ++number)
      addresses.push_back(buffers_[number].constant.get());
    for (size_t position = 0; position < steps_.size(); ++position) {
      const Step& step = steps_[position];
      std::vector<std::byte*> used;
      for (size_t number : step.buffers) {
        if (addresses[number] == nullptr)
          addresses[number] = AllocateInOrder(buffers_[number].bytes, stream);
        used.push_back(addresses[number]);
      }
      // No library call has checks or draws numbers, so its kernels need no run state.
      step.kernel->Run({used.data(), used.back(), nullptr, 0, stream, *pool_});
      for (size_t number : step.buffers) {
        const bool ends = number >= num_given_ && !buffers_[number].constant &&
                          buffers_[number].last_step == position;
        if (ends && addresses[number] != nullptr)
          FreeInOrder(std::exchange(addresses[number], nullptr), stream);
      }
    }
  }

 private:
  struct Buffer {
    int64_t bytes;
    runtime::DeviceMemory constant;
    size_t last_step = 0;
  };
  struct Step {
    std::shared_ptr<const runtime::Kernel> kernel;
    // The reads, the writes and the scratch memory.
    std::vector<size_t> buffers;
  };

  size_t NumberOf(Value value) {
    const auto [entry, is_new] = numbers_.try_emplace(value, buffers_.size());
    if (!is_new) return entry->second;
    Buffer& buffer = buffers_.emplace_back(value.type().num_bytes());
    if (value.producer() != nullptr && hlir::IsData(*value.producer())) {
      const std::shared_ptr<runtime::Device> gpu = GpuDevice(CurrentGpu());
      buffer.constant = gpu->Allocate(buffer.bytes);
      gpu->NewStream()->CopyToDevice(buffer.constant.get(), DataOf(*value.producer()).data(),
                                     buffer.bytes);
    }
    return entry->second;
  }

  std::shared_ptr<runtime::ThreadPool> pool_ = runtime::SharedThreadPool(1);
  absl::flat_hash_map<Value, size_t> numbers_;
  std::vector<Buffer> buffers_;
  size_t num_given_ = 0;
  std::vector<Step> steps_;
};

Enqueue PlanWrittenOut(const Module& program, const std::string& cache_dir) {
  const Target target{"cuda", absl::StrCat("sm_", CapabilityOf(CurrentGpu()))};
  // That pass would leave views and copies for a plan to lower.
  passes::PipelineOptions pipeline{.disable_passes = "SingleGroupOptimizePass"};
  pipeline.use_custom_call = false;
  const hlir::Graph graph =
      OrThrow(passes::Optimize(frontend::Program(program.Clone()), {}, target,
                               passes::DefaultInferenceOptimizeOptions(target, pipeline)));
  hlir::KernelCache cache(cache_dir);
  return WrittenOutCall(
      graph, {.target = target, .pool = runtime::SharedThreadPool(1), .artifacts = &cache});
}

const bool kRegistered = SetWrittenOutPlanner(PlanWrittenOut);

}  // namespace
}  // namespace frit::cuda
