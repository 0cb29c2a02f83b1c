#pragma once

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "frit/hlir/artifacts.h"
#include "frit/hlir/backend.h"

// Weights that are known at compile time, which any library may store in a layout of its own.
namespace frit::cpu {

// Null unless the value is a constant, or a reshape of one.
const Tensor* ConstantOf(Value value);

// A copy of the constant `weight` in another layout, which `pack` writes. Calls that share a weight
// and a packing share the copy.
Tensor PackOnce(Value weight, const hlir::Packing& packing, const hlir::BuildOptions& options,
                absl::FunctionRef<void(const Tensor& from, std::byte* to)> pack);

}  // namespace frit::cpu
