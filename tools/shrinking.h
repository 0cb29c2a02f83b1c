#pragma once

#include <functional>
#include <memory>

#include "frit/ir/core/module.h"

namespace frit::tools {

struct Case {
  std::unique_ptr<Module> module;
  Tensors inputs;
};

// A smaller case that `fails` still accepts, from which no single op or output can be taken. The
// values that a removed op made become inputs, so the ops that remain see the numbers that they
// did.
Case Shrink(Case test, const std::function<bool(const Case&)>& fails);

}  // namespace frit::tools
