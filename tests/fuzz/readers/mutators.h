#pragma once

#include <string>
#include <string_view>

#include "frit/tests/fuzz/dice.h"

namespace frit::fuzz {

// A small change to a file of the format that `extension` names. Most keep its checksums and its
// syntax right, since a reader would otherwise stop there.
std::string Mutated(std::string_view extension, std::string contents, Dice& dice);

}  // namespace frit::fuzz
