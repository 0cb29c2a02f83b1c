#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "frit/frontend/program.h"
#include "frit/hlir/graph.h"
#include "frit/passes/manager.h"

namespace frit::passes {

// What shapes a default pipeline. Each field stands for the flag of its name, some with `cinn_`
// before it, and has that flag's syntax. docs/passes.md describes them.
struct PipelineOptions {
  bool use_op_fusion = true;
  bool use_custom_call = true;
  std::string custom_call_deny_ops;
  bool use_fill_constant_folding = true;
  bool use_common_subexpression_elimination = true;
  bool use_dense_merge_pass = true;
  bool use_reduce_split_pass = true;
  std::string check_fusion_accuracy_pass;
  std::string enable_passes;
  std::string disable_passes;
  std::string pass_visualize_dir;
  bool time_passes = false;
  // For --quantize, --quantize_skip and --calibration. Only the inference pipeline takes it.
  Quantization quantization;
  // The megabytes that a training step's arena should stay within. 0 asks for the least.
  std::optional<int64_t> memory_budget;
};

struct OptimizeOptions {
  Strings program_passes;
  Strings graph_passes;
  // As in `PassContext`.
  Strings custom_call_deny_ops;
  std::string check_fusion_accuracy;
  std::vector<PassHook> hooks;
  // Any error in the target or the names that these options were made from. `Optimize` returns it.
  absl::Status status;
  Quantization quantization;
  // For passes that work on large weights. Null means the compilation's, or else the shared one.
  std::shared_ptr<runtime::ThreadPool> pool;
  // If set, hears each warning, such as that a layer could not be quantised.
  std::function<void(std::string_view)> warn;
  // For RecomputeForMemory, as in `PipelineOptions`.
  std::optional<int64_t> memory_budget;
};

OptimizeOptions DefaultTrainingOptimizeOptions(const Target& target,
                                               const PipelineOptions& options = {});
// Also treats each parameter that is never assigned as a constant.
OptimizeOptions DefaultInferenceOptimizeOptions(const Target& target,
                                                const PipelineOptions& options = {});
// The named passes, sorted into program and graph passes. An empty list gives the default training
// pipeline. With any other list, `options` only gives the passes their settings and hooks.
OptimizeOptions NamedPassesOptimizeOptions(const Strings& names, const Target& target,
                                           const PipelineOptions& options = {});
Strings DefaultOpFusionPasses();

// Makes `fetch_ids` the outputs (an empty list keeps them), and runs the program passes and then
// the graph passes. If those leave ops in no group, BuildNonFusedGroupsPass follows. An empty list
// of `names` gives the default training pipeline.
absl::StatusOr<hlir::Graph> Optimize(frontend::Program program, const Strings& fetch_ids,
                                     const Target& target, const OptimizeOptions& options);
absl::StatusOr<hlir::Graph> Optimize(frontend::Program program, const Strings& fetch_ids,
                                     const Target& target, const Strings& names);
absl::StatusOr<hlir::Graph> Optimize(frontend::Program program, const Strings& fetch_ids,
                                     const Target& target,
                                     std::initializer_list<std::string> names);

// The first half of `Optimize`: only the program passes.
absl::StatusOr<frontend::Program> OptimizeProgram(frontend::Program program,
                                                  const Strings& fetch_ids, const Target& target,
                                                  const OptimizeOptions& options);

}  // namespace frit::passes
