#pragma once

#include "frit/ir/core/op.h"

// Follows a parameter's memory through a graph that is ready to compile, to find the kernels that
// might update it in place.
namespace frit::hlir {

// The value that `value` is a view of the whole of, such as the operand of a free reshape. Else
// `value` itself.
Value BehindWholeViews(Value value);

// Whether the value is a parameter, or is made from one by whole views and scatters into it.
bool IsParameterMemory(Value value);

// Whether the value is assigned to a parameter, perhaps after whole views and scatters into it.
bool BecomesState(Value value);

}  // namespace frit::hlir
