#include <algorithm>
#include <map>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_join.h"
#include "frit/backends/cpu/generated/code_generator.h"
#include "frit/backends/cpu/libraries/pipeline.h"
#include "frit/backends/cpu/routines/host_op.h"
#include "frit/backends/cpu/routines/routines.h"
#include "frit/backends/in_parallel.h"
#include "frit/frontend/host_ops/host_ops.h"
#include "frit/hlir/artifacts.h"
#include "frit/hlir/backend.h"
#include "frit/hlir/for_each_shape.h"
#include "frit/hlir/kernel/accept.h"
#include "frit/hlir/kernel/generic_form.h"
#include "frit/hlir/kernel/overwriting.h"
#include "frit/ir/error.h"
#include "frit/ir/io/files.h"
#include "frit/runtime/machine.h"

namespace frit::cpu {
namespace {

// With more buffers, pointers no longer fit in registers and streams outnumber the prefetchers.
// The ReduceSplit pass leaves enough rows for a CPU's threads, so no kernel is split again.
constexpr hlir::KernelCosts kCosts{.most_buffers = 32};

// Chooses the results that a kernel writes past the caches. Such a store saves reading each cache
// line first, and costs nothing if the data would have been evicted before its next use anyway.
class StreamingRule {
 public:
  StreamingRule(const std::vector<hlir::Group>& groups, const runtime::Machine& machine)
      : caches_(machine.caches) {
    absl::flat_hash_set<Value> seen;
    for (const hlir::Group& group : groups) {
      for (const Values& values : {group.inputs, group.outputs}) {
        for (Value value : values) total_bytes_ += seen.insert(value).second ? BytesOf(value) : 0;
      }
    }
  }

  std::vector<bool> For(const hlir::GenericGroup& lowered) const {
    int64_t kernel_bytes = 0;
    for (const SymbolicType& type : lowered.form.buffers) kernel_bytes += type.hints().num_bytes();
    std::vector<bool> streams(lowered.reads.size());
    for (Value write : lowered.writes) {
      const bool is_only_returned = std::ranges::all_of(write.users(), [&](const Op* user) {
        return user->Is(kReturn) || user->group() == write.producer()->group();
      });
      // Roughly how much other data passes through the caches before this result is used again.
      const int64_t bytes_until_reuse = is_only_returned ? total_bytes_ : kernel_bytes / 2;
      const bool is_small = BytesOf(write) < caches_.l2 / 4;
      streams.push_back(!is_small && bytes_until_reuse > caches_.l3);
    }
    return streams;
  }

 private:
  // At the hints, since streaming a small result would cost more than not streaming a large one.
  static int64_t BytesOf(Value value) { return value.symbolic_type().hints().num_bytes(); }

  runtime::Machine::Caches caches_;
  int64_t total_bytes_ = 0;
};

// A kernel to generate, and the groups that run it.
struct Job {
  hlir::ParametricForm parametric;
  std::vector<bool> streams;
  // Each with the values of the parameters.
  std::vector<std::pair<size_t, Sizes>> groups;
  absl::Status status;
};

std::string CodeFor(const Job& job, const Isa& isa, const hlir::BuildOptions& options,
                    std::string* listing) {
  const CodeGenerator& generator = TheCodeGenerator();
  const auto generate = [&] {
    Require(generator.generate != nullptr,
            "there is no stored code for its kernel, and this binary has no code generator; run "
            "this version's `frit compile` on the file");
    return SerializeKernelCode(
        generator.generate(job.parametric.form, job.streams, isa, *options.machine, listing));
  };
  const std::string key =
      absl::StrCat(kKernelCodeVersion, " ", isa.name, " ", absl::StrJoin(job.streams, ""), "\n",
                   job.parametric.ToString());
  // Code that was tuned for other caches is still right, so their sizes are not in the key. They
  // only keep the disk cache from mixing two machines' kernels.
  const auto name_generator = [&] {
    const auto [l1, l2, l3] = options.machine->caches;
    return absl::StrCat(generator.fingerprint, " ", l1, " ", l2, " ", l3);
  };
  return options.artifacts->Code(key, name_generator, generate);
}

void SetKernel(const std::shared_ptr<const LoadedCode>& code, const Sizes& arguments,
               int num_threads, hlir::BuiltKernel& built) {
  built.kernel = code->Bind(arguments.hints(), num_threads);
  if (arguments.empty()) return;
  built.for_sizes = [=, at_hints = built](const SizeValues& value_of) {
    hlir::BuiltKernel bound = at_hints;
    bound.kernel = code->Bind(value_of(arguments), num_threads);
    return bound;
  };
}

class CpuBackend : public hlir::Backend {
 public:
  Strings PassesAt(hlir::PipelinePoint point, bool inference) const override {
    return LibraryPassesAt(point, inference);
  }

  bool KeepsWhole(const Op& composite) const override { return LibraryKeepsWhole(composite); }

  bool GainsFromBf16(const Op& product) const override { return LibraryGainsFromBf16(product); }

  bool Accepts(const hlir::Group& group, const Target&) const override {
    return hlir::MakesAGoodKernel(group, kCosts);
  }

  std::vector<hlir::BuiltKernel> Build(const std::vector<hlir::Group>& groups,
                                       const hlir::BuildOptions& options) const override {
    const Isa isa = IsaOf(options.target);
    const int num_threads = options.pool->num_threads();
    const StreamingRule streaming(groups, *options.machine);
    std::vector<hlir::BuiltKernel> built(groups.size());
    std::vector<Job> jobs;
    std::map<std::pair<std::string, std::vector<bool>>, size_t> job_numbers;
    for (size_t number = 0; number < groups.size(); ++number) {
      const hlir::Group& group = groups[number];
      // Such an op is a custom call, unless those are turned off.
      if (group.ops.size() == 1 && frontend::FindHostOp(*group.ops[0]) != nullptr) {
        built[number] = hlir::BuildForEachShape(group, [num_threads](const hlir::Group& plain) {
          return routines::BuildHostOp(*plain.ops[0], num_threads);
        });
        continue;
      }
      if (group.ops.size() == 1) {
        built[number] = FindRoutine(*group.ops[0], num_threads).value_or(hlir::BuiltKernel());
        if (built[number].kernel != nullptr) continue;
      }
      std::optional<hlir::GenericGroup> lowered = hlir::LowerGeneric(group);
      if (!lowered) {
        Unsupported("the CPU has no kernel for ",
                    group.ops.size() > 1 ? "the group that ends in " : "",
                    group.ops.back()->Describe());
      }
      std::vector<bool> streams = streaming.For(*lowered);
      hlir::ParametricForm parametric = hlir::Parametrize(lowered->form);
      const auto [job, is_new] =
          job_numbers.try_emplace({parametric.ToString(), streams}, jobs.size());
      Sizes arguments = parametric.arguments;
      if (is_new) jobs.push_back({std::move(parametric), std::move(streams)});
      jobs[job->second].groups.emplace_back(number, std::move(arguments));
      built[number] = {.reads = std::move(lowered->reads),
                       .writes = std::move(lowered->writes),
                       .checks = std::move(lowered->checks),
                       .overwrites = hlir::OverwritesOf(jobs[job->second].parametric.form)};
    }

    backends::CompileInParallel(*options.pool, static_cast<int>(jobs.size()), [&](int number) {
      Job& job = jobs[number];
      job.status = Guard([&] {
        const bool dumps = !options.dump_dir.empty();
        std::string listing;
        const auto code = std::make_shared<const LoadedCode>(
            CodeFor(job, isa, options, dumps ? &listing : nullptr), job.parametric.parameters);
        for (const auto& [group, arguments] : job.groups)
          SetKernel(code, arguments, num_threads, built[group]);
        if (!dumps) return;
        const std::string stem = absl::StrCat(options.dump_dir, "/kernel_", number);
        OrThrow(WriteFileAtomically(stem + ".txt", job.parametric.ToString()));
        OrThrow(WriteFileAtomically(stem + ".s", listing));
      });
    });
    for (const Job& job : jobs) {
      if (!job.status.ok())
        throw Error(job.status).Within(groups[job.groups[0].first].ops.back()->Describe());
    }
    return built;
  }

  std::string DefaultArch() const override { return std::string(IsaOf({}).name); }
};

const bool kRegistered = hlir::RegisterBackend("cpu", std::make_unique<CpuBackend>());

}  // namespace

CodeGenerator& TheCodeGenerator() {
  static auto* generator = new CodeGenerator;
  return *generator;
}

}  // namespace frit::cpu
