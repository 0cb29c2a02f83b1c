#include "frit/compiler/plan/kernels.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "frit/backends/in_parallel.h"
#include "frit/backends/reference_kernel.h"
#include "frit/compiler/plan/memory_kernels.h"
#include "frit/frontend/barrier.h"
#include "frit/hlir/builtin_apis.h"
#include "frit/hlir/external_api_registry.h"
#include "frit/hlir/for_each_shape.h"
#include "frit/ir/error.h"

namespace frit::compiler {
namespace {

bool IsRunByLowering(const Op& op) {
  return hlir::IsData(op) || op.Is(kAssign) || op.Is(frontend::kBarrier) ||
         (!op.blocks().empty() && !op.def().is_composite()) || op.api() == hlir::kViewApi ||
         op.api() == hlir::kMemcpyApi;
}

bool NeedsKernel(const hlir::Group& group) {
  for (const Op* op : group.ops) {
    Require(group.ops.size() == 1 || !(IsRunByLowering(*op) || op->is_custom_call()),
            op->Describe(), " cannot share a group with other ops");
  }
  if (IsRunByLowering(*group.ops[0])) return false;
  return std::ranges::any_of(group.ops, [](const Op* op) { return op->Has(kHasEffects); }) ||
         std::ranges::any_of(group.outputs, [](Value value) { return !value.is_empty(); });
}

// Fills and views are in nearly every group, so they are named only when there is nothing else.
std::string FusedOpNames(const std::vector<Op*>& ops) {
  std::vector<std::string_view> computing;
  std::vector<std::string_view> others;
  for (const Op* op : ops) {
    auto& names = op->Has(kMovesElements) || op->Is(kFillConstant) ? others : computing;
    if (std::ranges::find(names, op->name()) == names.end()) names.push_back(op->name());
  }
  return absl::StrJoin(computing.empty() ? others : computing, "+");
}

hlir::BuiltKernel BuildMemset(const hlir::Group& group, const runtime::Device& device) {
  const Op& op = *group.ops[0];
  const std::optional<uint8_t> value = hlir::RepeatedByte(op);
  Require(value.has_value(), op.Describe(), " is not a fill of one byte, so it cannot be a memset");
  return {.kernel = FillKernel(*value, op.result().type().num_bytes(), device),
          .writes = op.results()};
}

void Generate(const std::vector<GroupKernel*>& kernels, const hlir::Backend& backend,
              const hlir::BuildOptions& options) {
  std::vector<hlir::Group> groups;
  for (const GroupKernel* kernel : kernels) {
    const hlir::Group& group = groups.emplace_back(kernel->group);
    // A graph may have been fused for another target, or by hand.
    if (group.ops.size() > 1 && !backend.Accepts(group, options.target)) {
      Unsupported("target '", options.target.key, "' cannot make one kernel of ", kernel->name);
    }
  }
  std::vector<hlir::BuiltKernel> built = backend.Build(groups, options);
  Require(built.size() == groups.size(), "target '", options.target.key, "' built ", built.size(),
          " kernels for ", groups.size(), " groups");
  for (size_t index = 0; index < built.size(); ++index) {
    kernels[index]->built = std::move(built[index]);
  }
}

// Packing weights and choosing library kernels is most of what a large model's compilation does.
void BindInParallel(const std::vector<GroupKernel*>& calls, const hlir::BuildOptions& options) {
  backends::CompileInParallel(*options.pool, static_cast<int>(calls.size()), [&](int index) {
    calls[index]->built =
        hlir::BuildForEachShape(calls[index]->group, [options](const hlir::Group& call) {
          return hlir::ExternalApiRegistry::Bind(*call.ops[0], options);
        });
  });
}

}  // namespace

std::string KernelName(const hlir::Group& group) {
  const Op& first = *group.ops[0];
  std::string name = first.is_custom_call() ? first.api() : FusedOpNames(group.ops);
  if (!group.outputs.empty()) absl::StrAppend(&name, " ", group.outputs[0]);
  return name;
}

GroupKernels BuildKernels(const hlir::Graph& graph, const hlir::Backend& backend,
                          const hlir::BuildOptions& options) {
  std::vector<GroupKernel> kernels;
  for (const Block* block : graph.module().body().AllBlocks()) {
    for (hlir::Group& group : hlir::GroupsOf(*block)) {
      if (!NeedsKernel(group)) continue;
      std::string name = KernelName(group);
      kernels.push_back({std::move(group), std::move(name)});
    }
  }

  std::vector<GroupKernel*> generated;
  std::vector<GroupKernel*> calls;
  for (GroupKernel& kernel : kernels) {
    const Op& op = *kernel.group.ops[0];
    if (op.api() == hlir::kMemsetApi) {
      kernel.built = hlir::BuildForEachShape(kernel.group,
                                             [device = backend.device()](const hlir::Group& fill) {
                                               return BuildMemset(fill, *device);
                                             });
    } else if (op.api() == hlir::kHostReferenceApi) {
      kernel.built = hlir::BuildForEachShape(kernel.group, backends::BuildReferenceKernel);
      kernel.is_replayable = false;
    } else {
      kernel.is_replayable = !backend.RunsProgramsAsGiven();
      (op.is_custom_call() && !backend.RunsProgramsAsGiven() ? calls : generated)
          .push_back(&kernel);
    }
  }
  Generate(generated, backend, options);
  BindInParallel(calls, options);

  GroupKernels by_first_op;
  for (GroupKernel& kernel : kernels) {
    const Op* first = kernel.group.ops[0];
    by_first_op.emplace(first, std::move(kernel));
  }
  return by_first_op;
}

}  // namespace frit::compiler
