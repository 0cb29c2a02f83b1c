#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "frit/ir/core/module.h"
#include "frit/ir/target.h"

namespace frit::passes {

enum class PassKind { kProgram, kGraph };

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
