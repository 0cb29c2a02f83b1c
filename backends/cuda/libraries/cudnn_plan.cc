#include "frit/backends/cuda/libraries/cudnn_plan.h"

#include <algorithm>
#include <map>

#include "frit/hlir/kernel_cache.h"
#include "frit/ir/error.h"

namespace frit::cuda {
namespace {

// One for each key and GPU, which is never freed.
template <typename T>
T& Shared(const std::string& key) {
  static std::mutex mutex;
  static auto* all = new std::map<std::pair<int, std::string>, T>;
  const std::lock_guard lock(mutex);
  return (*all)[{CurrentGpu(), key}];
}

// The library's store of the kernels that it has compiled for a family.
struct CompiledKernels {
  std::mutex mutex;
  std::optional<Descriptor> cache;
};

bool HasFaithfulNumerics(const Descriptor& config, bool allows_tensor_cores) {
  const Descriptor engine =
      config.Get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR).at(0);
  const auto notes = engine.Get<cudnnBackendNumericalNote_t>(
      CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  return std::ranges::none_of(notes, [&](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
           note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
           note == CUDNN_NUMERICAL_NOTE_FFT ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && !allows_tensor_cores);
  });
}

}  // namespace

CudnnPlan& CudnnPlan::For(const std::vector<Descriptor>& operations, const CudnnDemands& demands,
                          const NanTest& keeps_nan) {
  std::string key = absl::StrCat(demands.workspace_bytes, " ", demands.allows_tensor_cores,
                                 demands.checks_nan, demands.family);
  for (const Descriptor& operation : operations) absl::StrAppend(&key, "(", operation.key(), ")");
  auto& shared = Shared<CudnnPlan>(key);
  const std::lock_guard lock(shared.planning_);
  if (shared.is_ready_) return shared;
  if (!demands.cache_dir.empty()) {
    const std::string text =
        hlir::KernelCache(demands.cache_dir)
            .Code(
                key,
                [] {
                  return absl::StrCat("cuDNN ", Cudnn().cudnnGetVersion(), " ",
                                      Cudnn().cudnnGetCudartVersion(), " ", ModelOf(CurrentGpu()));
                },
                [&] {
                  shared.Choose(operations, demands, keeps_nan);
                  // Some engines' plans have no text.
                  return Guard([&] {
                           return shared.plan_->GetText(
                               CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION);
                         })
                      .value_or("");
                });
    shared.is_ready_ = shared.is_ready_ || shared.Restore(text);
  }
  if (!shared.is_ready_) shared.Choose(operations, demands, keeps_nan);
  return shared;
}

bool CudnnPlan::Restore(const std::string& text) {
  return !text.empty() &&
         Guard([&] {
           const auto handle = BorrowHandle();
           plan_.emplace(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
               .Set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle.get())
               .SetText(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, text)
               .Finalize();
         }).ok();
}

void CudnnPlan::Choose(const std::vector<Descriptor>& operations, const CudnnDemands& demands,
                       const NanTest& keeps_nan) {
  const auto handle = BorrowHandle();
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.Set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations)
      .Set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle.get());
  CompiledKernels unshared;
  CompiledKernels& kernels =
      demands.family.empty() ? unshared : Shared<CompiledKernels>(demands.family);
  const std::lock_guard lock(kernels.mutex);
  if (!demands.family.empty())
    graph.Set(CUDNN_ATTR_OPERATIONGRAPH_IS_DYNAMIC_SHAPE_ENABLED, CUDNN_TYPE_BOOLEAN, true);
  graph.Finalize();
  if (!demands.family.empty() && !kernels.cache) {
    kernels.cache = Descriptor(CUDNN_BACKEND_KERNEL_CACHE_DESCRIPTOR)
                        .Set(CUDNN_ATTR_KERNEL_CACHE_OPERATION_GRAPH, graph)
                        .Finalize();
  }

  std::string reason = "it offers no engine";
  const auto accepts = [&](const Descriptor& config) {
    if (!HasFaithfulNumerics(config, demands.allows_tensor_cores))
      return reason = "an engine is inexact", false;
    Descriptor& plan = plan_.emplace(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    plan.Set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle.get())
        .Set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config);
    if (kernels.cache) plan.Set(CUDNN_ATTR_EXECUTION_PLAN_KERNEL_CACHE, *kernels.cache);
    if (reason = plan.TryToFinalize(); !reason.empty()) return false;
    const int64_t bytes =
        plan.Get<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1).at(0);
    if (bytes > demands.workspace_bytes)
      return reason = absl::StrCat("an engine needs too much memory\n", bytes, " bytes"), false;
    return !demands.checks_nan || keeps_nan(*this, bytes) ||
           (reason = "an engine loses NaN", false);
  };
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristic.Set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
        .Set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
    if (std::string refusal = heuristic.TryToFinalize(); !refusal.empty()) {
      reason = std::move(refusal);
      continue;
    }
    is_ready_ = std::ranges::any_of(
        heuristic.Get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR), accepts);
    if (is_ready_) return;
  }
  Unsupported("cuDNN has no exact, deterministic algorithm for it on this GPU: ", reason);
}

void CudnnPlan::Execute(const Descriptor& variant_pack, runtime::Stream& stream) {
  cudnnHandle_t handle = HandleOf(stream);
  const std::lock_guard lock(executing_);
  FRIT_CUDNN_CALL(cudnnBackendExecute, handle, plan_->get(), variant_pack.get());
}

}  // namespace frit::cuda
