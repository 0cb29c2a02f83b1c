#pragma once

#include <string_view>

#include "frit/ir/core/module.h"
#include "frit/ir/io/json.h"

// An exported program holds only the forward pass. These functions look for signs that the model's
// own backward pass differs from the one that its ops imply.
namespace frit::pt2 {

inline constexpr std::string_view kExportedUnderNoGrad = "was exported under no_grad";

// What the node shows, such as "calls a custom autograd.Function". Empty if nothing.
std::string_view SignOfLostGradient(const Json& node);

// Whether the module has ops that run_decompositions() produces, and that models seldom call
// themselves.
bool LooksDecomposed(const Module& module);

}  // namespace frit::pt2
