#pragma once

#include <vector>

#include "frit/hlir/backend.h"
#include "frit/hlir/kernel/form.h"

namespace frit::hlir {

// Whether `store` may go to the memory of the buffer `read`: each element is then read only at the
// point that stores it. A backend must still do all of a point's loads before its stores.
bool MayOverwrite(const KernelForm& form, int read, const Store& store);

// Every such pair of a read and a write, for `BuiltKernel::overwrites`.
std::vector<Overwrite> OverwritesOf(const KernelForm& form);

}  // namespace frit::hlir
