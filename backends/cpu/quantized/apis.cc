// The CPU's APIs for quantised weights. Each has the name of its op.

#include <optional>
#include <string>

#include "frit/backends/cpu/quantized/kernels.h"
#include "frit/backends/cpu/quantized/ops.h"
#include "frit/hlir/external_api_registry.h"

namespace frit::cpu::quantized {
namespace {

using hlir::BuildOptions;
using Registry = hlir::ExternalApiRegistry;

bool Register(std::string_view name, bool (*can_run)(const Op&), const Registry::Binder& bind) {
  Registry::Register(name, "cpu", [=](const Op& op) {
    return can_run(op) ? std::optional<std::string>(name) : std::nullopt;
  });
  return Registry::RegisterBinder(name, "cpu", bind);
}

const bool kRegistered[] = {
    Register(kGroupedLinear, CanRunGroupedLinear,
             [](const Op& op, const BuildOptions& options) {
               return BuildGroupedLinear(op, RoutinesFor(options.target), options);
             }),
    Register(kGroupedEmbedding, CanRunGroupedEmbedding, BuildGroupedEmbedding),
    Register(kIntegerLayer, CanRunIntegerLayer,
             [](const Op& op, const BuildOptions& options) {
               return BuildIntegerLayer(op, RoutinesFor(options.target), options);
             }),
};

}  // namespace
}  // namespace frit::cpu::quantized
