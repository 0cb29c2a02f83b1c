#pragma once

#include <functional>
#include <memory>

#include "frit/ir/core/module.h"

namespace frit::tools {

struct Case {
  std::unique_ptr<Module> module;
  Tensors inputs;
};

// Returns a smaller case that `fails` still accepts, and from which no single op or output can be
// removed. The results of a removed op become inputs, so the remaining ops see the same numbers as
// before.
Case Shrink(Case test, const std::function<bool(const Case&)>& fails);

}  // namespace frit::tools
