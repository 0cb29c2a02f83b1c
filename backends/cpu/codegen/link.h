#pragma once

#include <string>
#include <string_view>

namespace frit::cpu {

// Lays out the code and constants of an ELF object that has one function, as an image that runs
// from any page boundary and starts with that function. Throws if it needs any outside symbol.
std::string LinkImage(std::string_view object);

}  // namespace frit::cpu
