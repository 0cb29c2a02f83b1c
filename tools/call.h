#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "frit/compiler/model.h"
#include "frit/ir/target.h"

namespace frit::tools {

// The one call of a model that the flags ask for.
struct Call {
  Target target;
  // Empty for the first one.
  std::string entry;
  // In the entry's order: those of --inputs, or else seeded ones.
  std::vector<Tensor> inputs;
  // For the inputs at the model's hints, which need not be this call's.
  std::vector<runtime::Port> outputs;
  // Of the weights and constants as they were loaded.
  int64_t weight_bytes = 0;
  // The time that an import took. Reading a .fritx file is part of `compile`.
  double import_ms = 0;
  // Does the slow work, and may be called once.
  std::function<Model()> compile;
};

// It takes a .fritx file too. Throws on failure.
Call CallFromFlags(const std::string& path);

}  // namespace frit::tools
