#pragma once

#include <optional>
#include <string>

#include "frit/tests/fuzz/generator.h"

namespace frit::fuzz {

// A program that assigns parameters is run this often, so that a run sees what another left.
inline constexpr int kRunsWithState = 2;

// The last run's outputs, and then the assigned parameters by name. Throws if a run fails.
Tensors Interpret(const Sample& sample);

// What is wrong with `actual`, if anything. It may differ from `expected` as far as the
// interpreter's own results move when each op that rounds is given an error of the size that Frit
// allows it. So a sum that cancels or a comparison of near ties raises no false alarm, and all else
// is held tightly.
std::optional<std::string> FindFault(const Sample& sample, const Tensors& expected,
                                     const Tensors& actual, std::string_view target);

// Whether such errors can take an index out of range, or fail an assertion.
bool MayFailByRounding(const Sample& sample);

}  // namespace frit::fuzz
