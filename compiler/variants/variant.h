#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "frit/compiler/plan/built_graph.h"
#include "frit/compiler/variants/call_pattern.h"
#include "frit/compiler/weights/artifact_store.h"

namespace frit::compiler {

// One compilation of an entry point, which serves every call that its pattern admits. It never
// changes, so threads share it. Errors are thrown.
class Variant {
 public:
  struct Parts {
    // Keeps the graph, `store` and the rest of what the kernels were built with alive.
    std::shared_ptr<const void> owner;
    ArtifactStore& store;
    // Null if no other executable will have the same constants.
    std::shared_ptr<runtime::DeviceConstants> device_constants;
  };

  using Stages = std::vector<std::shared_ptr<const Variant>>;

  // Freezes the graph's guards. `values` are as in `CallPattern`. If the program's shapes depend on
  // data, the graph is the first of its stages from `CutIntoStages`.
  Variant(BuiltGraph built, NamedTensors values, Parts parts, Stages later_stages = {});

  // Of this stage, and of them all.
  const CallPattern& pattern() const { return pattern_; }
  const CallPattern& whole() const { return whole_ ? *whole_ : pattern_; }
  const Stages& later_stages() const { return later_stages_; }
  const std::shared_ptr<const runtime::Executable>& at_hints() const { return at_hints_; }
  // For the values from a match of the pattern.
  std::shared_ptr<const runtime::Executable> Bind(const Ints& symbol_values) const;

 private:
  CallPattern pattern_;
  Stages later_stages_;
  std::optional<CallPattern> whole_;
  // A variant with no symbols needs neither of these two again.
  std::optional<Parts> parts_;
  std::optional<BuiltGraph> built_;
  // A device knows a constant only as long as the host has it.
  Tensors shared_constants_;
  std::shared_ptr<const runtime::Executable> at_hints_;
};

}  // namespace frit::compiler
