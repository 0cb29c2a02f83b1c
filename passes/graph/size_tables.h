#pragma once

#include "absl/container/flat_hash_map.h"
#include "frit/ir/core/op.h"

namespace frit::passes::fusion {

// Finds the tables that a block works out from sizes and constants alone, such as the coordinates
// of a resize. With plain sizes they would be constants. With symbols each needs a small kernel of
// its own, or a large kernel would work out an entry again for every element that reads it.
class SizeTables {
 public:
  explicit SizeTables(const Block& block);

  // Whether the op's result is such a table.
  bool Has(const Op& op) const;
  // Whether `op` makes so much more, from the program's data, that it should not share a kernel
  // with `table`.
  bool Dwarfs(const Op& op, const Op& table) const;

 private:
  // How many ops each entry takes, up to a limit.
  absl::flat_hash_map<Value, int> costs_;
};

}  // namespace frit::passes::fusion
