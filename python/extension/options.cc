#include "frit/python/extension/options.h"

#include <algorithm>
#include <climits>
#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "frit/hlir/backend.h"

namespace frit::python {
namespace {

int Count(nb::handle options, const char* name) {
  return static_cast<int>(std::min<int64_t>(Attribute<int64_t>(options, name), INT_MAX));
}

}  // namespace

Target TargetFrom(nb::handle options) {
  return {Attribute<std::string>(options, "target"), Attribute<std::string>(options, "arch")};
}

passes::OptimizeOptions PassesFrom(nb::handle options) {
  const Target target = TargetFrom(options);
  const auto names = Attribute<std::optional<Strings>>(options, "passes");
  const passes::PipelineOptions pipeline{
      .enable_passes = Attribute<std::string>(options, "enable_passes"),
      .disable_passes = Attribute<std::string>(options, "disable_passes"),
      .quantization = {Attribute<std::string>(options, "quantize"),
                       Attribute<Strings>(options, "quantize_skip"),
                       nb::cast<NamedTensors>(options.attr("examples")())},
      .memory_budget = Attribute<std::optional<int64_t>>(options, "memory_budget")};
  const bool is_given = hlir::GetBackend(target.key).RunsProgramsAsGiven();
  const bool adds_passes = !pipeline.enable_passes.empty() || !pipeline.quantization.width.empty();
  Require(!names || pipeline.quantization.width.empty(), "quantize cannot go with passes");
  if (names ? names->empty() : is_given && !adds_passes) return {};
  passes::OptimizeOptions chosen =
      names ? passes::NamedPassesOptimizeOptions(*names, target, pipeline)
      : Attribute<bool>(options, "is_training")
          ? passes::DefaultTrainingOptimizeOptions(target, pipeline)
          : passes::DefaultInferenceOptimizeOptions(target, pipeline);
  OrThrow(chosen.status);
  return chosen;
}

std::shared_ptr<runtime::ThreadPool> PoolFrom(nb::handle options) {
  // Never destroyed, so that the next model need not start the threads again.
  static auto* const pools = new std::set<std::shared_ptr<runtime::ThreadPool>>;
  return *pools->insert(runtime::SharedThreadPool(Count(options, "threads"))).first;
}

std::string CacheDirFrom(nb::handle options) {
  return Attribute<bool>(options, "kernel_cache") ? DefaultCacheDir() : "";
}

CompileOptions CompileOptionsFrom(nb::handle options) {
  return {.target = TargetFrom(options),
          .pool = PoolFrom(options),
          .optimize = PassesFrom(options),
          .allow_tf32 = Attribute<bool>(options, "allow_tf32"),
          .cache_dir = CacheDirFrom(options),
          .libraries = {Attribute<bool>(options, "autotune"),
                        Attribute<int64_t>(options, "deterministic_megabytes")}};
}

ModelOptions ModelOptionsFrom(nb::handle options) {
  return {.compile = CompileOptionsFrom(options),
          .exact_shapes = Attribute<bool>(options, "exact_shapes"),
          .most_variants = Count(options, "cache_size")};
}

}  // namespace frit::python
