#pragma once

#include "frit/python/extension/conversions.h"

namespace frit::python {

// Sets the function that computes each `call_back`. It takes the op's name, its arguments as JSON,
// and its operands and its results, each by its position written out. It returns None, or the cause
// of its failure.
void SetCallBack(const nb::callable& function);

}  // namespace frit::python
