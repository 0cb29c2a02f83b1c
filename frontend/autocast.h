#pragma once

#include <string_view>

#include "frit/ir/core/op.h"

namespace frit::frontend {

// Ends the location of an op from a region in which the model turned autocast off. A location is
// what an op's parts and its gradient inherit, and what a stored program keeps.
inline constexpr std::string_view kAutocastOff = " (autocast off)";

inline bool HasAutocastOff(const Op& op) { return op.location().text().ends_with(kAutocastOff); }

}  // namespace frit::frontend
