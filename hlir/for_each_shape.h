#pragma once

#include <functional>

#include "frit/hlir/backend.h"

// For kernels that are quick to build and need no generated code, such as library calls: code that
// knows only plain sizes builds them again for each shape.
namespace frit::hlir {

// Whether a size in the group's types or arguments is symbolic.
bool HasSymbolicSizes(const Group& group);

using GroupBuilder = std::function<BuiltKernel(const Group&)>;

// Calls `build` on a copy of the group that has these sizes, and pins nothing. The result's values
// are those of `group`. Behind the copy's inputs, `build` sees the constants and parameters that
// they are views of, and views that start at an offset. It sees no user of the outputs.
BuiltKernel BuildAtSizes(const Group& group, const SizeValues& sizes, const GroupBuilder& build);

// `build(group)` if no size is symbolic. Otherwise the kernel for the hints, with a `for_sizes`
// that keeps `build` and calls `BuildAtSizes`.
BuiltKernel BuildForEachShape(const Group& group, GroupBuilder build);

}  // namespace frit::hlir
