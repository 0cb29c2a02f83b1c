#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "frit/ir/core/module.h"

namespace frit {

// Replaces subgraphs by pairs of pattern and replacement, both written in the text IR with types
// optional. Its methods throw, as a pass does.
//
// The replacement's inputs and results stand for the pattern's, by position. An input binds a
// value, a literal or None. An argument that the pattern omits must have its default, and a type
// that it writes must hold. Values that the pattern does not return have no user outside it.
class SubgraphRewriter {
 public:
  // What each name in the pattern, without its `%`, stands for.
  using Match = std::map<std::string, Argument, std::less<>>;
  using Filter = std::function<bool(const Match&)>;

  SubgraphRewriter& Add(std::string_view pattern, std::string_view replacement,
                        Filter filter = nullptr);

  // Applies each pair once, in order, in nested blocks too. Of matches that overlap, the first
  // wins. Returns whether anything changed.
  bool Run(Module& module) const;

 private:
  struct Rule;
  std::vector<std::shared_ptr<const Rule>> rules_;
};

}  // namespace frit
