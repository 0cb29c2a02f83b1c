#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "frit/compiler/fritx/contents.h"
#include "frit/compiler/plan/built_graph.h"
#include "frit/compiler/weights/artifact_store.h"

namespace frit::fritx {

// Notes what a backend makes while it builds graphs' kernels, for a `.fritx` file to hold. What the
// graphs share is noted once.
class Recorder {
 public:
  explicit Recorder(hlir::Artifacts& source) : store_(source) {}

  hlir::Artifacts& artifacts() { return store_; }

  // For a graph that was built with `artifacts()`, its stored form.
  std::string Add(const compiler::BuiltGraph& built);
  // `options` are what the kernels were built with.
  Contents Finish(std::vector<Contents::Entry> entries, const hlir::BuildOptions& options) &&;

 private:
  compiler::ArtifactStore store_;
  Tensors constants_;
  std::map<compiler::ConstantKey, int64_t> numbers_;
  std::set<compiler::ConstantKey> kept_;
};

}  // namespace frit::fritx
