#pragma once

#include <vector>

#include "frit/hlir/backend.h"
#include "frit/hlir/kernel/generic_form.h"

namespace frit::hlir {

// Whether `store` may go to the memory of the buffer `read`: each element is then read only at the
// point that stores it. A backend must still do all of a point's loads before its stores.
bool MayOverwrite(const GenericForm& form, int read, const GenericStore& store);

// Every such pair of a read and a write, for `BuiltKernel::overwrites`.
std::vector<Overwrite> OverwritesOf(const GenericForm& form);

}  // namespace frit::hlir
