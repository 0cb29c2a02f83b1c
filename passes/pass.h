#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "frit/ir/core/module.h"
#include "frit/ir/target.h"

namespace frit::runtime {
class ThreadPool;
}  // namespace frit::runtime

namespace frit::passes {

enum class PassKind { kProgram, kGraph };

// What the Quantize pass is asked for. docs/quantization.md describes it.
struct Quantization {
  // "int8" or "int4". Empty asks for nothing.
  std::string width;
  // Patterns for the names of weights to leave as they are.
  std::vector<std::string> skip;
  // Typical inputs, from which convolutions get the ranges of their images. Each tensor has its
  // examples along its first axis. That of a model's only input may have an empty name.
  NamedTensors calibration;
};

struct PassContext {
  Target target;
  // Ops that TransToCustomCallPass leaves alone, by name.
  std::vector<std::string> custom_call_deny_ops;
  // How CheckFusionAccuracyPass compares, in the form of its flag.
  std::string check_fusion_accuracy;
  // Whether TransToCustomCallPass is among the passes. If not, no composite may remain after them.
  bool use_custom_call = true;
  // Takes a few words on what the pass did, for its `PassOutcome`.
  std::function<void(std::string)> note = [](const std::string&) {};
  Quantization quantization;
  // As in `OptimizeOptions`.
  std::shared_ptr<runtime::ThreadPool> pool;
  std::function<void(std::string_view)> warn;
  std::optional<int64_t> memory_budget;
};

// A version of an op that a pass accepts, such as {"fc_xpu", kEqual, 0}.
struct Capability {
  enum Comparison { kEqual, kNotEqual, kAtMost, kAtLeast };
  std::string op_name;
  Comparison comparison = kEqual;
  int version = 0;
};

struct Pass {
  std::string name;
  PassKind kind = PassKind::kProgram;
  // One line, for `frit passes`.
  std::string description;
  // Returns whether it changed anything. It reaches into nested blocks, and throws on failure.
  std::function<bool(Module&, const PassContext&)> run;
  std::vector<Capability> capabilities;
  // Whether it changes results by design. `frit check` then reports the error of the composites
  // that it makes, and does not fail on it.
  bool is_lossy = false;
};

// Returns true, so that it can initialise a static in a target with `alwayslink`.
bool RegisterPass(Pass pass);
// Throws, suggesting the nearest name, if there is none.
const Pass& GetPass(std::string_view name);
// Sorted by name.
std::vector<const Pass*> AllPasses();

}  // namespace frit::passes
