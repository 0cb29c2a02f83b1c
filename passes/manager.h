#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "frit/passes/pass.h"

namespace frit::passes {

struct PassOutcome {
  bool changed = false;
  // Of the pass and the verification after it, without hooks.
  double seconds = 0;
  std::string note;
};

// Watches passes from outside. Either function may be null, and stops the passes by throwing.
struct PassHook {
  std::function<void(const Pass&, const Module&)> before;
  // The module is verified by now.
  std::function<void(const Pass&, const Module&, const PassOutcome&)> after;
};

// Runs the passes in order, and returns whether any changed the module. Throws, naming the pass,
// if one fails, leaves the module invalid, or does not accept the version of an op.
bool RunPasses(Module& module, const std::vector<std::string>& names, const PassContext& context,
               const std::vector<PassHook>& hooks = {});

// Writes NN_PASS.before.frit and NN_PASS.after.frit into `dir` for each pass, and .dot files of
// the same for Graphviz.
PassHook PassPrinter(std::string dir);

// Gives `write_line` each pass's time, and the number of ops before and after it.
PassHook PassTimer(std::function<void(std::string_view)> write_line);

// Groups and nested blocks become clusters.
std::string ToGraphviz(const Module& module);

}  // namespace frit::passes
