#pragma once

#include <string_view>

namespace frit::cuda {

// The CUDA C++ that every generated kernel starts with. It needs no header.
std::string_view Prelude();

}  // namespace frit::cuda
