#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "frit/ir/tensor/tensor.h"

namespace frit {

// What a pass that is lossy by design, such as one that quantises, has cost.
struct Approximation {
  // A value and the op that makes it, or one of the program's results.
  std::string what;
  // The largest difference from the exact value, as a fraction of that value's largest element.
  double error = 0;
  // An op's error is its own, on exact operands. A result's is that of all lossy passes so far.
  bool is_output = false;
};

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
  // If set, hears what lossy passes cost. Only `rtol` and `atol` put a limit on that.
  std::function<void(const Approximation&)> on_approximation;
};

}  // namespace frit
