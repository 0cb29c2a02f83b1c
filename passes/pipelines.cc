#include <algorithm>
#include <cstdio>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "frit/hlir/backend.h"
#include "frit/ir/error.h"
#include "frit/passes/optimize.h"

namespace frit::passes {
namespace {

using hlir::PipelinePoint;

Strings SplitNames(std::string_view list, char separator) {
  Strings names;
  for (std::string_view name : absl::StrSplit(list, separator, absl::SkipWhitespace())) {
    names.emplace_back(absl::StripAsciiWhitespace(name));
  }
  return names;
}

bool Has(const Strings& names, std::string_view name) {
  return std::ranges::count(names, name) > 0;
}

// The flag's documented names for "no GEMM library". They are valid even in a binary with no such
// ops.
bool DeniesGemm(const Strings& denied) {
  return Has(denied, "matmul") || Has(denied, "cublas_gemm") || Has(denied, "cublas_matmul");
}

bool IsOff(std::string_view setting) {
  return Has({"", "0", "f", "false", "n", "no"},
             absl::AsciiStrToLower(absl::StripAsciiWhitespace(setting)));
}

Strings DefaultPipeline(const hlir::Backend& backend, const PipelineOptions& options,
                        bool inference) {
  Strings passes;
  const auto add = [&](const Strings& names) {
    passes.insert(passes.end(), names.begin(), names.end());
  };
  const auto add_backends = [&](PipelinePoint point) { add(backend.PassesAt(point, inference)); };
  const Strings enabled = SplitNames(options.enable_passes, ',');
  const auto opt_in = [&](const std::string& name) {
    if (Has(enabled, name)) add({name});
  };

  // Every later pass matches canonical names only.
  add({"NormalizeOps"});
  // Gradients are taken by now. A detach or a parameter would hide a weight from what follows.
  inference ? add({"RemoveDetach"}) : opt_in("RemoveDetach");
  const Quantization quantization = inference ? options.quantization : Quantization();
  if (!quantization.width.empty()) add({"LabelWeights"});
  inference ? add({"FreezeParameters"}) : opt_in("FreezeParameters");
  // These match composites, so they come before casts and reshapes get between them. The longer
  // pattern is first, or the shorter would take its linear.
  opt_in("LinearReluDynamicFp16UnpackedWeight");
  opt_in("LinearDynamicFp16UnpackedWeight");
  // After those, since f16 may have no room for a weight that a norm has scaled.
  inference ? add({"FoldBatchNorm"}) : opt_in("FoldBatchNorm");
  if (!inference) add({"BucketCollectives"});
  add({"ExpandZeroDim"});
  // A whole softmax or norm is widened, so that nothing rounds between its primitives.
  add({"AutoCast"});
  add_backends(PipelinePoint::kBeforeDecomposer);
  add({"Decomposer"});
  // An identity would hide a chain, and a collapsed chain may be an identity.
  add({"RemoveIdentity", "CastCollapsing", "TransposeCollapsing", "ViewCollapsing",
       "RemoveIdentity"});
  // While the indices still broadcast implicitly.
  add({"IndexByRows"});
  // Every layer is now one of three primitives. The calibration runs the model while it is exact.
  if (!quantization.calibration.empty()) add({"QuantizeConvolutions"});
  if (!quantization.width.empty()) add({"Quantize"});
  // A matmul now has at most one transpose on each side, and its bias is not yet broadcast.
  if (options.use_custom_call && !DeniesGemm(SplitNames(options.custom_call_deny_ops, ';'))) {
    add_backends(PipelinePoint::kGemmRewriting);
  }
  add_backends(PipelinePoint::kBeforeAutoBroadcast);
  // The backend has had its turn at composites, and their primitives still broadcast implicitly.
  add({"DecomposeUnclaimed", "AutoBroadcast"});
  // AutoBroadcast leaves broadcasts of fills and of broadcasts.
  add({"FillConstantRewriter"});
  if (options.use_fill_constant_folding) add({"FillConstantFolding"});
  add({"ViewCollapsing", "RemoveIdentity", "DeadCodeEliminate"});

  // First, so that every later pass sees a weight as one constant.
  add({"ConstantFolding"});
  // Before matmuls become opaque calls.
  if (options.use_dense_merge_pass) add({"DenseMergePass"});
  add_backends(PipelinePoint::kBeforeCustomCalls);
  if (options.use_custom_call) add({"TransToCustomCallPass"});
  if (options.use_common_subexpression_elimination) add({"CommonSubexpressionEliminationPass"});
  // After CSE, which would undo it.
  if (!inference) add({"RecomputeCheapValues"});
  if (!inference && options.memory_budget) add({"RecomputeForMemory"});
  // Its two stages are then fused like any other reductions.
  if (options.use_reduce_split_pass) add({"ReduceSplit"});
  add_backends(PipelinePoint::kBeforeFusion);
  // After CSE, which would undo fusion's recomputation.
  add(options.use_op_fusion ? DefaultOpFusionPasses() : Strings{"BuildNonFusedGroupsPass"});
  if (options.use_op_fusion) add(backend.PassesAfterFusion());
  // Only now is it known which fills and copies stand alone.
  add({"SingleGroupOptimizePass"});
  // It has to know which groups are free views.
  if (!inference) add({"OrderForMemory"});
  if (!IsOff(options.check_fusion_accuracy_pass)) {
    // Last, so that nothing fuses the replicas. They may hold ops that a library takes.
    add({"CheckFusionAccuracyPass"});
    if (options.use_custom_call) add({"TransToCustomCallPass"});
  }
  return passes;
}

// A pass with no slot of its own goes where it sees composites, or else just before fusion.
void EnableAndDisable(const PipelineOptions& options, Strings& passes) {
  for (const std::string& name : SplitNames(options.enable_passes, ',')) {
    if (Has(passes, name)) continue;
    const Strings followers = GetPass(name).kind == PassKind::kProgram
                                  ? Strings{"ExpandZeroDim"}
                                  : Strings{"OpFusionPass", "BuildNonFusedGroupsPass"};
    passes.insert(std::ranges::find_first_of(passes, followers), name);
  }
  for (const std::string& name : SplitNames(options.disable_passes, ',')) {
    Require(!Has(SplitNames(options.enable_passes, ','), name), "the pass ", name,
            " is both enabled and disabled");
    std::erase(passes, GetPass(name).name);
  }
}

void CheckQuantization(const Quantization& quantization, const Strings& passes) {
  const auto& [width, skip, calibration] = quantization;
  Require(width.empty() || width == "int8" || width == "int4",
          "quantize must be int8 or int4, not '", width, "'");
  Require(!width.empty() || (skip.empty() && calibration.empty()),
          skip.empty() ? "calibration" : "quantize_skip", " needs quantize");
  Require(width.empty() || Has(passes, "Quantize"),
          "quantize needs the default inference pipeline, or passes that include Quantize");
}

OptimizeOptions MakeOptions(const PipelineOptions& options,
                            const std::function<Strings()>& list_passes) {
  OptimizeOptions made{.custom_call_deny_ops = SplitNames(options.custom_call_deny_ops, ';')};
  if (!IsOff(options.check_fusion_accuracy_pass)) {
    made.check_fusion_accuracy = options.check_fusion_accuracy_pass;
  }
  if (!options.pass_visualize_dir.empty()) {
    made.hooks.push_back(PassPrinter(options.pass_visualize_dir));
  }
  if (options.time_passes) {
    made.hooks.push_back(PassTimer(
        [](std::string_view line) { std::fputs(absl::StrCat(line, "\n").c_str(), stderr); }));
  }
  made.status = Guard([&] {
    for (const std::string& name : made.custom_call_deny_ops) {
      Require(FindOp(name) != nullptr || name == "depthwise_conv2d" || DeniesGemm({name}),
              "cinn_custom_call_deny_ops: unknown op '", name,
              "'; it takes names such as matmul and conv2d, with ';' between them");
    }
    for (const std::string& name : list_passes()) {
      (GetPass(name).kind == PassKind::kProgram ? made.program_passes : made.graph_passes)
          .push_back(name);
    }
    CheckQuantization(options.quantization, made.program_passes);
    Require(!options.memory_budget || Has(made.graph_passes, "RecomputeForMemory"),
            "memory_budget needs the default training pipeline, or passes that include "
            "RecomputeForMemory");
  });
  made.quantization = options.quantization;
  made.memory_budget = options.memory_budget;
  return made;
}

OptimizeOptions DefaultOptions(const Target& target, const PipelineOptions& options,
                               bool inference) {
  return MakeOptions(options, [&] {
    Strings passes = DefaultPipeline(hlir::GetBackend(target.key), options, inference);
    EnableAndDisable(options, passes);
    return passes;
  });
}

}  // namespace

OptimizeOptions DefaultTrainingOptimizeOptions(const Target& target,
                                               const PipelineOptions& options) {
  return DefaultOptions(target, options, /*inference=*/false);
}

OptimizeOptions DefaultInferenceOptimizeOptions(const Target& target,
                                                const PipelineOptions& options) {
  return DefaultOptions(target, options, /*inference=*/true);
}

OptimizeOptions NamedPassesOptimizeOptions(const Strings& names, const Target& target,
                                           const PipelineOptions& options) {
  if (names.empty()) return DefaultTrainingOptimizeOptions(target, options);
  return MakeOptions(options, [&] {
    // Who names Decomposer wants a graph that compiles, whatever the target keeps whole.
    Strings passes = names;
    const auto decomposer = std::ranges::find(passes, "Decomposer");
    const auto broadcast = std::find(decomposer, passes.end(), "AutoBroadcast");
    const bool has_graph_pass = std::ranges::any_of(
        names, [](const std::string& name) { return GetPass(name).kind == PassKind::kGraph; });
    if (decomposer != passes.end() && (broadcast != passes.end() || has_graph_pass) &&
        !Has(names, "DecomposeUnclaimed")) {
      passes.insert(broadcast, "DecomposeUnclaimed");
    }
    return passes;
  });
}

Strings DefaultOpFusionPasses() { return {"OpFusionPass", "FusionMergePass"}; }

}  // namespace frit::passes
