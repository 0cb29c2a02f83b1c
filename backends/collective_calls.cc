#include "frit/backends/collective_calls.h"

#include <cstddef>
#include <utility>

#include "frit/frontend/collectives/collectives.h"
#include "frit/hlir/external_api_registry.h"

namespace frit::backends {
namespace {

using hlir::ExternalApiRegistry;

class ActionKernel : public runtime::Kernel {
 public:
  explicit ActionKernel(Action action) : action_(std::move(action)) {}
  void Run(const runtime::Launch& launch) const override {
    if (action_) action_(launch);
  }

 private:
  Action action_;
};

hlir::BuiltKernel BindRunFailure(const Op& op, const hlir::BuildOptions&) {
  const auto copy = [](const runtime::Launch& launch) {
    launch.stream.Copy(
        launch.buffers[0],
        reinterpret_cast<const std::byte*>(launch.state) + offsetof(runtime::RunState, error),
        sizeof(runtime::RunState::error));
  };
  return {.kernel = std::make_shared<ActionKernel>(copy), .writes = op.results()};
}

}  // namespace

bool RegisterCollectives(std::string_view target_key, std::string_view api,
                         CollectiveCall (*bind)(const Op&)) {
  for (const std::string_view name : frontend::kCollectives)
    ExternalApiRegistry::Register(name, target_key, std::string(api));
  ExternalApiRegistry::RegisterBinder(
      api, target_key, [bind](const Op& op, const hlir::BuildOptions&) -> hlir::BuiltKernel {
        const CollectiveCall call = op.result().is_empty() ? CollectiveCall() : bind(op);
        hlir::BuiltKernel built{.reads = op.operands(), .writes = op.results()};
        built.kernel = std::make_shared<ActionKernel>(call.start);
        built.finish = std::make_shared<ActionKernel>(call.finish);
        return built;
      });
  ExternalApiRegistry::Register(frontend::kRunFailure, target_key,
                                std::string(frontend::kRunFailure));
  return ExternalApiRegistry::RegisterBinder(frontend::kRunFailure, target_key, BindRunFailure);
}

}  // namespace frit::backends
