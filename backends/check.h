#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "frit/ir/tensor.h"

namespace frit {

// Set as `CompileOptions::check`, it makes `Compile` evaluate the program after each pass that
// changes it, and then run the executable kernel by kernel. The first pass or kernel that diverges
// from the reference interpreter is named in the error, with the value and its worst element.
struct CheckOptions {
  // Seeded ones if absent.
  std::optional<NamedTensors> inputs;
  // If either is given, results must be allclose, and the other is 1e-5 or 1e-8. Otherwise the
  // bound follows the dtype, the reduction length and the result's largest value.
  std::optional<double> rtol;
  std::optional<double> atol;
  // If set, hears of each stage that agrees, such as "pass Decomposer" or "the executable".
  std::function<void(std::string_view stage)> on_agreement;
};

}  // namespace frit
