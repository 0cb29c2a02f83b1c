#include <algorithm>

#include "frit/backends/xpu/fuse_passes.h"
#include "frit/backends/xpu/host_fallback.h"
#include "frit/backends/xpu/kernels.h"
#include "frit/backends/xpu/ops.h"
#include "frit/hlir/external_api_registry.h"
#include "frit/ir/error.h"

namespace frit::xpu {
namespace {

// It takes every op that the device lacks.
const hlir::Backend& Host() { return hlir::GetBackend("cpu"); }

class XpuBackend : public hlir::Backend {
 public:
  explicit XpuBackend(std::shared_ptr<Device> device)
      : device_(device), runtime_device_(AsRuntimeDevice(std::move(device))) {}

  Strings PassesAt(hlir::PipelinePoint point, bool /*inference*/) const override {
    if (point != hlir::PipelinePoint::kBeforeAutoBroadcast) return {};
    return {"conv2d_xpu_fuse_pass", "fc_xpu_fuse_pass", "link_xpu_op_max_pass"};
  }

  bool KeepsWhole(const Op& composite) const override { return IsActivation(composite); }

  bool Accepts(const hlir::Group& group, const Target&) const override {
    return Host().Accepts(group, {"cpu"});
  }

  std::vector<hlir::BuiltKernel> Build(const std::vector<hlir::Group>& groups,
                                       const hlir::BuildOptions& options) const override {
    WeightDType(options.target.arch);
    hlir::BuildOptions host_options = options;
    host_options.target = {"cpu"};
    std::vector<hlir::BuiltKernel> built = Host().Build(groups, host_options);
    std::ranges::transform(built, built.begin(), OnTheHost);
    return built;
  }

  std::shared_ptr<runtime::Device> device() const override { return runtime_device_; }
  std::map<std::string, int64_t> Counters() const override { return device_->Counters(); }

 private:
  std::shared_ptr<Device> device_;
  std::shared_ptr<runtime::Device> runtime_device_;
};

bool HasElements(const Op& op) {
  const auto is_empty = [](Value value) { return value.num_elements() == 0; };
  return std::ranges::none_of(op.operands(), is_empty) &&
         std::ranges::none_of(op.results(), is_empty);
}

}  // namespace

bool RegisterTarget(const std::string& key, std::shared_ptr<Device> device) {
  for (const auto& [op_name, api] : {std::pair(kFc, "xpu_fc"), std::pair(kConv2dXpu, "xpu_conv2d"),
                                     std::pair(kFindMax, "xpu_find_max")}) {
    hlir::ExternalApiRegistry::Register(op_name, key, [api = api](const Op& op) {
      return HasElements(op) ? std::optional<std::string>(api) : std::nullopt;
    });
    hlir::ExternalApiRegistry::RegisterBinder(
        api, key, [device, op_name = op_name](const Op& op, const hlir::BuildOptions& options) {
          Require(op.def().name() == op_name && HasElements(op), "the device cannot compute ",
                  op.Describe());
          return BuildKernel(op, device, options.pool->num_threads());
        });
  }
  return hlir::RegisterBackend(key, std::make_unique<XpuBackend>(std::move(device)));
}

}  // namespace frit::xpu
