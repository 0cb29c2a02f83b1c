#pragma once

#include "frit/python/extension/conversions.h"

namespace frit::python {

// Adds the functions of frit._native that join the ranks of a job.
void DefineRanks(nb::module_& module);

}  // namespace frit::python
