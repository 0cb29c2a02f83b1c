#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "frit/backends/cuda/libraries/cudnn_descriptor.h"

namespace frit::cuda {

// What an engine must meet, besides having no note that it is inexact or not deterministic.
struct CudnnDemands {
  int64_t workspace_bytes = 0;
  // Tensor cores round f32 factors to TF32.
  bool allows_tensor_cores = true;
  // Whether to see that NaN operands give NaN, which not every engine's ReLU does.
  bool checks_nan = false;
  // If not empty, graphs of this family differ only in their sizes, and share compiled kernels.
  std::string family;
  // As in `CompileOptions`.
  std::string cache_dir;
};

// An engine that is ready to run one graph on one GPU.
class CudnnPlan {
 public:
  using NanTest = std::function<bool(CudnnPlan&, int64_t workspace_bytes)>;

  // Equal graphs share one, which lasts as long as the process. The library's heuristics choose it,
  // and not timing, so that every process gives the same bits. Throws `Unsupported` if no engine
  // will do.
  static CudnnPlan& For(const std::vector<Descriptor>& operations, const CudnnDemands& demands,
                        const NanTest& keeps_nan);

  void Execute(const Descriptor& variant_pack, runtime::Stream& stream);

 private:
  void Choose(const std::vector<Descriptor>& operations, const CudnnDemands& demands,
              const NanTest& keeps_nan);
  bool Restore(const std::string& text);

  // Not every engine's plan may be used by two threads at once.
  std::mutex executing_;
  std::mutex planning_;
  std::optional<Descriptor> plan_;
  bool is_ready_ = false;
};

}  // namespace frit::cuda
