#pragma once

#include <map>
#include <string>
#include <vector>

#include "frit/hlir/artifacts.h"
#include "frit/ir/target.h"
#include "frit/runtime/machine.h"

// The layout of a `.fritx` file, which docs/deploying.md describes. Errors are thrown.
namespace frit::fritx {

struct Contents {
  struct Constant {
    int64_t bytes = 0;
    // The constant's own bytes. Null if only packed copies are kept.
    Tensor elements;
    std::vector<std::pair<hlir::Packing, Tensor>> packed;
  };

  Target target;
  bool allow_tf32 = false;
  // What the kernels were tuned for. Loading builds them for the same sizes on any machine, so that
  // it asks for the very code and packed weights that are stored.
  runtime::Machine::Caches caches;
  // The protobuf form, with each tensor replaced by its position in `constants`.
  std::string graph;
  std::vector<Constant> constants;
  // Each generated kernel's machine code, by the key that its backend asks for.
  std::map<std::string, std::string> code;
};

// Whole or not at all.
void WriteContents(const std::string& path, const Contents& contents);
Contents ReadContents(const std::string& path);

}  // namespace frit::fritx
