#pragma once

#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "frit/ir/core/module.h"

// Copying a block's ops to another block, or to another module.
namespace frit::aten {

// For values of the block that is copied, their counterparts.
using Copies = absl::flat_hash_map<Value, Value>;

void Pair(const Values& originals, const Values& counterparts, Copies& copies);
Values CopiesOf(Values originals, const Copies& copies);
// At the module's insertion point. `copies` must have what the ops read, and gains their results.
void CopyOps(std::span<Op* const> ops, Module& module, Copies& copies);

// In order, the ops that compute `wanted` from the block's inputs and from `given`.
std::vector<Op*> OpsNeededFor(const Block& block, const Values& wanted,
                              const absl::flat_hash_set<Value>& given = {});

}  // namespace frit::aten
