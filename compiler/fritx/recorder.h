#pragma once

#include <mutex>

#include "frit/compiler/fritx/contents.h"
#include "frit/hlir/backend.h"
#include "frit/hlir/graph.h"
#include "frit/runtime/plan.h"

namespace frit::fritx {

// Notes what a backend makes while it builds a graph's kernels, for a `.fritx` file to hold.
class Recorder : public hlir::Artifacts {
 public:
  explicit Recorder(hlir::Artifacts& source) : source_(source) {}

  std::string Code(const std::string& key, absl::FunctionRef<std::string()> name_generator,
                   absl::FunctionRef<std::string()> generate) override;
  Tensor Packed(const Tensor& constant, const hlir::Packing& packing,
                absl::FunctionRef<Tensor()> pack) override;

  // `options` are what the kernels were built with, and `plan` is what they were lowered to.
  Contents Finish(const hlir::Graph& graph, const hlir::BuildOptions& options,
                  const runtime::Plan& plan) &&;

 private:
  hlir::Artifacts& source_;
  std::mutex mutex_;
  std::map<std::string, std::string> code_;
  std::map<std::pair<const std::byte*, int64_t>, Contents::Constant> constants_;
};

}  // namespace frit::fritx
