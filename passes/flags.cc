#include "frit/passes/flags.h"

#include <gflags/gflags.h>

#include <cstdlib>

#include "frit/ir/error.h"

DEFINE_bool(cinn_use_op_fusion, true, "Fuse ops into groups. Off: one kernel for each op.");
DEFINE_bool(cinn_use_custom_call, true,
            "Hand ops to the target's libraries. Off: matmul and conv run as generated code.");
DEFINE_string(cinn_custom_call_deny_ops, "",
              "Ops to keep off custom calls, with ';' between them, as in 'matmul;conv2d'.");
DEFINE_bool(cinn_use_fill_constant_folding, true, "Run FillConstantFolding.");
DEFINE_bool(cinn_use_common_subexpression_elimination, true,
            "Run CommonSubexpressionEliminationPass.");
DEFINE_bool(cinn_use_dense_merge_pass, true, "Run DenseMergePass.");
DEFINE_bool(use_reduce_split_pass, true, "Run ReduceSplit.");
DEFINE_string(cinn_check_fusion_accuracy_pass, "",
              "Compare each fused group with its unfused ops at run time: 'true', or any of "
              "rtol=, atol=, equal_nan= and only_warning= with ';' between them.");
DEFINE_string(enable_passes, "", "Passes to add to the default pipeline, with ',' between them.");
DEFINE_string(disable_passes, "",
              "Passes to drop from the default pipeline, with ',' between them.");
DEFINE_string(cinn_pass_visualize_dir, "",
              "A folder for the text IR and a Graphviz file before and after each pass.");
DEFINE_int64(memory_budget, -1,
             "The megabytes that a training step's arena should stay within, by computing values "
             "again. 0 asks for the least, and -1 for no limit.");
DEFINE_bool(time_passes, false, "Print each pass's time and op counts to standard error.");

namespace frit::passes {
namespace {

// Here and not in the flags' definitions, where a bad value would end the process before main.
void TakeDefaultsFromEnvironment() {
  std::vector<gflags::CommandLineFlagInfo> flags;
  gflags::GetAllFlags(&flags);
  for (const gflags::CommandLineFlagInfo& flag : flags) {
    const char* value = std::getenv(("FLAGS_" + flag.name).c_str());
    if (flag.filename != __FILE__ || !flag.is_default || value == nullptr) continue;
    const std::string result =
        gflags::SetCommandLineOptionWithMode(flag.name.c_str(), value, gflags::SET_FLAGS_DEFAULT);
    Require(!result.empty(), "the environment variable FLAGS_", flag.name, " must be a ", flag.type,
            ", not '", value, "'");
  }
}

}  // namespace

absl::StatusOr<PipelineOptions> PipelineOptionsFromFlags() {
  return Guard([] {
    TakeDefaultsFromEnvironment();
    Require(FLAGS_memory_budget >= -1, "--memory_budget cannot be ", FLAGS_memory_budget);
    return PipelineOptions{
        .use_op_fusion = FLAGS_cinn_use_op_fusion,
        .use_custom_call = FLAGS_cinn_use_custom_call,
        .custom_call_deny_ops = FLAGS_cinn_custom_call_deny_ops,
        .use_fill_constant_folding = FLAGS_cinn_use_fill_constant_folding,
        .use_common_subexpression_elimination = FLAGS_cinn_use_common_subexpression_elimination,
        .use_dense_merge_pass = FLAGS_cinn_use_dense_merge_pass,
        .use_reduce_split_pass = FLAGS_use_reduce_split_pass,
        .check_fusion_accuracy_pass = FLAGS_cinn_check_fusion_accuracy_pass,
        .enable_passes = FLAGS_enable_passes,
        .disable_passes = FLAGS_disable_passes,
        .pass_visualize_dir = FLAGS_cinn_pass_visualize_dir,
        .time_passes = FLAGS_time_passes,
        .memory_budget =
            FLAGS_memory_budget < 0 ? std::nullopt : std::optional(FLAGS_memory_budget)};
  });
}

}  // namespace frit::passes
