#include <algorithm>
#include <map>

#include "absl/container/flat_hash_set.h"
#include "frit/backends/cuda/codegen/generate.h"
#include "frit/backends/cuda/driver/device.h"
#include "frit/backends/cuda/generated_kernel.h"
#include "frit/backends/cuda/libraries/pipeline.h"
#include "frit/hlir/backend.h"
#include "frit/hlir/builtin_apis.h"
#include "frit/hlir/kernel/lower.h"
#include "frit/ir/error.h"
#include "frit/ir/io/files.h"

namespace frit::cuda {
namespace {

// Past this, a thread's addresses and loads no longer fit in registers.
constexpr size_t kMaxFusedBuffers = 32;

// The device aligns every buffer, so only a view can start at an odd place.
Ints ExpectedAlignments(const hlir::BuiltKernel& built) {
  Ints alignments;
  for (Value value : built.reads) {
    int64_t offset = 0;
    for (const Op* view = value.producer(); view != nullptr && view->api() == hlir::kViewApi;
         view = view->operand(0).producer()) {
      offset += hlir::ContiguousOffset(*view).value_or(0);
    }
    alignments.push_back(AlignmentOf(offset * ByteWidth(value.dtype())));
  }
  alignments.insert(alignments.end(), built.writes.size(), kVectorBytes);
  return alignments;
}

// A function to compile, and the first op that needs it.
struct Job {
  Function* function;
  const KernelLaunch* launch;
  const Op* op;
  absl::Status status;
};

class KernelBuilder {
 public:
  explicit KernelBuilder(const hlir::BuildOptions& options)
      : options_(options), arch_(ArchOf(options.target)) {}

  hlir::BuiltKernel Add(const hlir::Group& group) {
    const Op& last = *group.ops.back();
    if (std::optional<Planner> routine = group.ops.size() == 1 ? PlanRoutine(last) : std::nullopt) {
      hlir::BuiltKernel built{.reads = last.operands(), .writes = last.results()};
      if (last.Is(kScatter)) {
        built.checks = {
            absl::StrCat(last.Describe(), ": an index is out of range for ", last.result().type())};
      }
      built.kernel = Generate(*std::move(routine), ExpectedAlignments(built), last);
      return built;
    }
    std::optional<hlir::LoweredGroup> lowered = hlir::Lower(group);
    if (!lowered) Unsupported("CUDA has no kernel for the group that ends in ", last.Describe());
    hlir::BuiltKernel built{
        .reads = lowered->reads, .writes = lowered->writes, .checks = lowered->checks};
    const Ints alignments = ExpectedAlignments(built);
    auto& kernel = by_form_[{ToString(lowered->form), alignments}];
    if (kernel == nullptr) kernel = Generate(PlanForm(std::move(lowered->form)), alignments, last);
    built.kernel = kernel;
    return built;
  }

  void CompileAll() {
    options_.pool->ParallelFor(static_cast<int>(jobs_.size()), [&](int number) {
      jobs_[number].status = Guard([&] { Compile(number); });
    });
    for (const Job& job : jobs_) {
      if (!job.status.ok()) throw Error(job.status).Within(job.op->Describe());
    }
  }

 private:
  std::shared_ptr<GeneratedKernel> Generate(Planner planner, const Ints& alignments, const Op& op) {
    const auto kernel = std::make_shared<GeneratedKernel>(std::move(planner), alignments, arch_);
    const auto& [plan, functions] = kernel->expected();
    for (size_t index = 0; index < functions.size(); ++index) {
      if (!functions_.insert(functions[index]).second) continue;
      jobs_.push_back({functions[index], &plan.launches[index], &op});
    }
    return kernel;
  }

  // The source is written first, so that it is there if NVRTC refuses it.
  void Compile(int number) const {
    const Job& job = jobs_[number];
    const auto dump = [&](std::string_view extension, std::string_view text) {
      if (options_.dump_dir.empty()) return;
      OrThrow(WriteFileAtomically(absl::StrCat(options_.dump_dir, "/kernel_", number, extension),
                                  text));
    };
    dump(".cu", job.launch->source);
    job.function->Compile(*options_.artifacts);
    dump(".txt", absl::StrCat(job.launch->blocks, " blocks of ", job.launch->threads, " threads\n",
                              job.function->report()));
  }

  const hlir::BuildOptions& options_;
  const std::string arch_;
  std::map<std::pair<std::string, Ints>, std::shared_ptr<GeneratedKernel>> by_form_;
  absl::flat_hash_set<const Function*> functions_;
  std::vector<Job> jobs_;
};

class CudaBackend : public hlir::Backend {
 public:
  Strings PassesAt(hlir::PipelinePoint point, bool inference) const override {
    return LibraryPassesAt(point, inference);
  }

  bool KeepsWhole(const Op& composite) const override { return LibraryKeepsWhole(composite); }

  bool Accepts(const hlir::Group& group, const Target&) const override {
    return group.inputs.size() + group.outputs.size() <= kMaxFusedBuffers &&
           hlir::LowersWithoutWaste(group);
  }

  std::vector<hlir::BuiltKernel> Build(const std::vector<hlir::Group>& groups,
                                       const hlir::BuildOptions& options) const override {
    KernelBuilder builder(options);
    std::vector<hlir::BuiltKernel> built;
    built.reserve(groups.size());
    for (const hlir::Group& group : groups) built.push_back(builder.Add(group));
    builder.CompileAll();
    return built;
  }

  std::shared_ptr<runtime::Device> device() const override { return GpuDevice(); }

  std::string DefaultArch() const override { return ArchOf({}); }
};

const bool kRegistered = hlir::RegisterBackend("cuda", std::make_unique<CudaBackend>());

}  // namespace
}  // namespace frit::cuda
