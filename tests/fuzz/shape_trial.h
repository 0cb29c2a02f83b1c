#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "frit/compiler/compile.h"
#include "frit/tests/fuzz/trial.h"

namespace frit::fuzz {

// Compiles the seed's recipe at one shape, as a `Model`, and runs it at others. Each run is held to
// the interpreter on a program that is built for that shape alone. Returns what is wrong, if
// anything. With a `folder`, it then writes the program as first compiled, and the failing inputs.
std::optional<std::string> TryAtManyShapes(uint64_t seed, const CompileOptions& options,
                                           Statistics& statistics, const std::string& folder = "");

}  // namespace frit::fuzz
