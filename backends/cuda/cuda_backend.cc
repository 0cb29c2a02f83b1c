#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_join.h"
#include "frit/backends/cuda/codegen/generate.h"
#include "frit/backends/cuda/driver/arch.h"
#include "frit/backends/cuda/driver/device.h"
#include "frit/backends/cuda/generated_kernel.h"
#include "frit/backends/cuda/libraries/pipeline.h"
#include "frit/frontend/host_ops/host_ops.h"
#include "frit/frontend/quantized/ops.h"
#include "frit/hlir/backend.h"
#include "frit/hlir/builtin_apis.h"
#include "frit/hlir/kernel/accept.h"
#include "frit/hlir/kernel/generic_form.h"
#include "frit/hlir/kernel/overwriting.h"
#include "frit/hlir/state_updates.h"
#include "frit/ir/error.h"
#include "frit/ir/io/files.h"

namespace frit::cuda {
namespace {

// The device aligns every buffer, so only a view can start at an odd place.
Ints ExpectedAlignments(const hlir::BuiltKernel& built) {
  Ints alignments;
  for (Value value : built.reads) {
    Size offset = 0;
    for (const Op* view = value.producer(); view != nullptr && view->api() == hlir::kViewApi;
         view = view->operand(0).producer()) {
      offset += hlir::ContiguousOffset(*view).value_or(0);
    }
    alignments.push_back(KnownAlignment(offset * ByteWidth(value.dtype())));
  }
  alignments.insert(alignments.end(), built.writes.size(), kVectorBytes);
  return alignments;
}

// A scatter in place needs kernels to undo it, which a second copy of a few numbers is not worth.
bool IsWorthScatteringInPlace(Value value) {
  constexpr int64_t kSmallStateBytes = 256;
  return value.symbolic_type().num_bytes().estimate() > kSmallStateBytes &&
         hlir::BecomesState(value);
}

// The parameters that a kernel which writes state may write over. Such a kernel does nothing once
// the run has failed, which also keeps the state safe from runs that were enqueued after that one.
// One with checks cannot promise that, because some threads would store before others fail.
std::optional<std::vector<hlir::Overwrite>> StateOverwrites(const hlir::GenericGroup& lowered) {
  if (!lowered.checks.empty() || std::ranges::none_of(lowered.writes, hlir::BecomesState))
    return std::nullopt;
  // In a reduction, one thread would store a row while others still read it.
  if (lowered.form.reduction_axes() != 0) return std::vector<hlir::Overwrite>();
  // Pointers that may overlap hinder NVRTC, so only those that can be state are declared.
  std::vector<hlir::Overwrite> overwrites = hlir::OverwritesOf(lowered.form);
  std::erase_if(overwrites, [&](const hlir::Overwrite& overwrite) {
    return !hlir::IsParameterMemory(lowered.reads[overwrite.read]) ||
           !hlir::BecomesState(lowered.writes[overwrite.write]);
  });
  return overwrites;
}

void SetKernel(const std::shared_ptr<const GeneratedCode>& code, const Op& op,
               hlir::BuiltKernel& built) {
  const bool has_symbols = op.module().has_symbols();
  built.kernel = BindKernel(code, has_symbols ? op.module().symbols().hints() : Ints());
  if (!has_symbols) return;
  built.for_sizes = [code, at_hints = built](const SizeValues& value_of) {
    hlir::BuiltKernel bound = at_hints;
    bound.kernel = BindKernel(code, value_of.values());
    return bound;
  };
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
  KernelBuilder(const hlir::BuildOptions& options, bool is_as_released)
      : options_(options),
        gpu_(DescribeGpu(ArchOf(options.target))),
        updates_in_place_(!is_as_released) {
    gpu_.has_long_row_schedules = !is_as_released;
  }

  std::vector<hlir::BuiltKernel> Build(const std::vector<hlir::Group>& groups) && {
    std::vector<hlir::BuiltKernel> built;
    built.reserve(groups.size());
    for (const hlir::Group& group : groups) {
      std::optional<hlir::BuiltKernel> routine =
          group.ops.size() == 1 ? AddRoutine(*group.ops[0]) : std::nullopt;
      built.push_back(routine ? *std::move(routine) : AddForm(group));
    }
    CompileAll();
    return built;
  }

 private:
  std::optional<hlir::BuiltKernel> AddRoutine(const Op& op) {
    const bool updates_state =
        updates_in_place_ && op.Is(kScatter) && IsWorthScatteringInPlace(op.result());
    std::optional<Planner> routine = PlanRoutine(op, gpu_, updates_state);
    if (!routine) return std::nullopt;
    hlir::BuiltKernel built{.reads = op.operands(), .writes = op.results()};
    if (op.Is(kScatter)) {
      built.checks = {absl::StrCat(op.Describe(), ": an index is out of range for ", op.result())};
      built.overwrites = {{.read = 0, .write = 0}};
      built.checks_before_writing = updates_state;
    }
    SetKernel(Generate(*std::move(routine), ExpectedAlignments(built), op), op, built);
    return built;
  }

  hlir::BuiltKernel AddForm(const hlir::Group& group) {
    const Op& last = *group.ops.back();
    std::optional<hlir::GenericGroup> lowered = hlir::LowerGeneric(group);
    if (!lowered) Unsupported("CUDA has no kernel for the group that ends in ", last.Describe());
    const auto in_place = updates_in_place_ ? StateOverwrites(*lowered) : std::nullopt;
    hlir::BuiltKernel built{.reads = lowered->reads,
                            .writes = lowered->writes,
                            .checks = lowered->checks,
                            .overwrites = in_place.value_or(std::vector<hlir::Overwrite>()),
                            .checks_before_writing = in_place.has_value()};
    const Ints alignments = ExpectedAlignments(built);
    std::string key = absl::StrCat(ToString(lowered->form), in_place ? "in place" : "");
    for (const auto& [read, write] : built.overwrites) absl::StrAppend(&key, " ", read, ":", write);
    auto& code = by_form_[{std::move(key), alignments}];
    if (code == nullptr)
      code = Generate(PlanForm(std::move(lowered->form), gpu_, in_place), alignments, last);
    SetKernel(code, last, built);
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

  std::shared_ptr<GeneratedCode> Generate(Planner planner, const Ints& alignments, const Op& op) {
    const auto code = std::make_shared<GeneratedCode>(
        std::move(planner), alignments, gpu_.arch,
        op.module().has_symbols() ? op.module().symbols().shared_from_this() : nullptr);
    const auto& [plan, functions] = code->expected();
    for (size_t index = 0; index < functions.size(); ++index) {
      if (!functions_.insert(functions[index]).second) continue;
      jobs_.push_back({functions[index], &plan.launches[index], &op});
    }
    return code;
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
  GpuDescription gpu_;
  const bool updates_in_place_;
  std::map<std::pair<std::string, Ints>, std::shared_ptr<GeneratedCode>> by_form_;
  absl::flat_hash_set<const Function*> functions_;
  std::vector<Job> jobs_;
};

void RefuseHostOps(const std::vector<hlir::Group>& groups) {
  std::map<std::string, std::set<std::string>> places;
  for (const hlir::Group& group : groups) {
    const Op& op = *group.ops[0];
    if (frontend::FindHostOp(op) != nullptr) places[op.def().name()].emplace(op.location().text());
  }
  std::string list;
  for (auto& [name, own] : places) {
    own.erase("");
    absl::StrAppend(&list, "\n  ", name, own.empty() ? "" : " at ", absl::StrJoin(own, ", "));
  }
  if (!list.empty()) Unsupported("these ops run only on the CPU:", list);
}

class CudaBackend : public hlir::Backend {
 public:
  Strings PassesAt(hlir::PipelinePoint point, bool inference) const override {
    Strings passes = LibraryPassesAt(point, inference);
    if (point == hlir::PipelinePoint::kGemmRewriting && inference) {
      passes.insert(passes.begin(), {"NarrowWeights", "WidenInKernel"});
    }
    if (point == hlir::PipelinePoint::kBeforeAutoBroadcast) passes.emplace_back("OneHotSums");
    if (point == hlir::PipelinePoint::kBeforeFusion) passes.emplace_back("UnfoldCounting");
    return passes;
  }

  Strings PassesAfterFusion() const override { return {"Rematerialize"}; }

  bool KeepsWhole(const Op& composite) const override {
    return composite.Is(frontend::kDequantizeGroups) || LibraryKeepsWhole(composite);
  }

  bool Accepts(const hlir::Group& group, const Target& target) const override {
    return hlir::MakesAGoodKernel(group, CostsOf(DescribeGpu(target.arch)));
  }

  std::vector<hlir::BuiltKernel> Build(const std::vector<hlir::Group>& groups,
                                       const hlir::BuildOptions& options) const override {
    RefuseHostOps(groups);
    try {
      return KernelBuilder(options, /*is_as_released=*/false).Build(groups);
    } catch (const Error& error) {
      // This status means that NVRTC is missing, so the code can only come from a `.fritx` file.
      // One from Frit 0.1 has kernels that write a second copy of the state, and that read a long
      // row three times. Loading warns that the file is outdated.
      if (!absl::IsFailedPrecondition(error.status())) throw;
      return KernelBuilder(options, /*is_as_released=*/true).Build(groups);
    }
  }

  std::shared_ptr<runtime::Device> device() const override { return GpuDevice(); }

  std::string DefaultArch() const override { return ArchOf({}); }
};

const bool kRegistered = hlir::RegisterBackend("cuda", std::make_unique<CudaBackend>());

}  // namespace
}  // namespace frit::cuda
