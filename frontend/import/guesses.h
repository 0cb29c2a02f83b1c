#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "frit/ir/error.h"
#include "frit/ir/sizes/data_hints.h"
#include "frit/ir/sizes/symbols.h"

namespace frit::frontend {

// Looks for hints under which a model imports, where no example shows them. ONNX often leaves open
// a size that the weights settle, such as an image's channels. A size from data may have to be
// another's, or at least some number.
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
  // More than `tried_` holds, if an import does not take the hints that it is given.
  size_t failures_ = 0;
};

// Calls `import` again with other hints for its sizes from data, for as long as it fails on them.
template <typename Import>
auto GuessingSizesFromData(const Import& import) {
  absl::Status first_failure;
  for (Guesses guesses;;) {
    const DataHints hints({guesses.hints().begin(), guesses.hints().end()});
    try {
      return import();
    } catch (const Error& error) {
      if (hints.guessed().empty() || !absl::IsInvalidArgument(error.status())) throw;
      first_failure.Update(error.status());
    }
    if (!guesses.Revise(hints.symbols(), hints.guessed())) OrThrow(first_failure);
  }
}

}  // namespace frit::frontend
