#pragma once

#include <vector>

#include "frit/hlir/backend.h"

namespace frit::backends {

// `BuiltKernel::overwrites` for a kernel that copies all that it reads before it writes anything.
inline std::vector<hlir::Overwrite> AllOverwrites(const Values& reads, const Values& writes) {
  std::vector<hlir::Overwrite> overwrites;
  for (int read = 0; read < std::ssize(reads); ++read) {
    for (int write = 0; write < std::ssize(writes); ++write) {
      if (reads[read].type().num_bytes() == writes[write].type().num_bytes())
        overwrites.push_back({read, write});
    }
  }
  return overwrites;
}

}  // namespace frit::backends
