#pragma once

#include "frit/python/extension/conversions.h"

namespace frit::python {

// Adds the functions of frit._native that train.
void DefineTraining(nb::module_& module);

}  // namespace frit::python
