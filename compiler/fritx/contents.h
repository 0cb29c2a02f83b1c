#pragma once

#include <map>
#include <string>
#include <vector>

#include "frit/hlir/artifacts.h"
#include "frit/ir/target.h"

// The layout of a `.fritx` file, which docs/deploying.md describes. Errors are thrown.
namespace frit::fritx {

struct Contents {
  struct Constant {
    int64_t bytes = 0;
    // As bytes. Null if only packed copies are kept.
    Tensor elements;
    std::vector<std::pair<hlir::Packing, Tensor>> packed;
  };

  Target target;
  bool allow_tf32 = false;
  // The protobuf form, whose tensors are numbers in `constants`.
  std::string graph;
  std::vector<Constant> constants;
  // By key.
  std::map<std::string, std::string> code;
};

// Whole or not at all.
void WriteContents(const std::string& path, const Contents& contents);
Contents ReadContents(const std::string& path);

}  // namespace frit::fritx
