#pragma once

#include <string_view>

#include "frit/ir/core/module.h"

namespace frit::frontend {

// barrier(after) does nothing, but its operands are computed before it. So no pass can delay them,
// and keep alive what they are made from.
inline constexpr std::string_view kBarrier = "barrier";

}  // namespace frit::frontend
