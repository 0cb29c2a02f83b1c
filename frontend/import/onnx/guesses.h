#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "frit/ir/sizes/symbols.h"

namespace frit::onnx_import {

// Looks for hints under which a model imports, when there is no example. ONNX gives sizes no
// ranges, and often leaves open one that the weights settle, such as an image's channels.
class Guesses {
 public:
  // By the symbol's name. One that is absent has its usual hint.
  const std::map<std::string, int64_t>& hints() const { return hints_; }

  // An import has failed with these symbols. Picks other hints for those in `open`, so that the
  // last of its decisions that can go the other way does. Returns false if there are none left to
  // try.
  bool Revise(const Symbols& symbols, const std::vector<std::string>& open);

 private:
  std::map<std::string, int64_t> hints_;
  std::set<Ints> tried_;
};

}  // namespace frit::onnx_import
