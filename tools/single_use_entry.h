#pragma once

#include "frit/compiler/create_model.h"

namespace frit::tools {

// An entry for a model that needs only one compilation, at the program's hints. Unlike
// `EntryOfProgram` it keeps no copy, so the weights that a pass or a kernel replaces are freed.
ModelEntry SingleUseEntry(frontend::Program program);

}  // namespace frit::tools
