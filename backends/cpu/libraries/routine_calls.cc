// The composites that the CPU has routines for. Each op's API has the op's own name.

#include "frit/backends/cpu/routines/running.h"
#include "frit/backends/cpu/routines/scatter.h"
#include "frit/backends/cpu/routines/scatter_ops.h"
#include "frit/backends/cpu/routines/support.h"
#include "frit/hlir/external_api_registry.h"

namespace frit::cpu {
namespace {

bool Register(std::string_view name,
              hlir::BuiltKernel (*build)(const Op&, const SizeValues&, int)) {
  hlir::ExternalApiRegistry::Register(name, "cpu", std::string(name));
  return hlir::ExternalApiRegistry::RegisterBinder(
      name, "cpu", [build](const Op& op, const hlir::BuildOptions& options) {
        // A size that is pinned still refers to its symbols.
        hlir::BuiltKernel built = build(op, routines::HintsOf(op), options.pool->num_threads());
        built.takes_empty_operands = true;
        return built;
      });
}

const bool kRegistered[] = {
    Register("running_product", routines::BuildRunning),
    Register("running_extreme", routines::BuildRunning),
    Register(routines::kScatterAlong, routines::BuildScatterAlong),
    Register(routines::kScatterGathered, routines::BuildScatter),
};

}  // namespace
}  // namespace frit::cpu
