#pragma once

#include <memory>

#include "frit/backends/cpu/packed/attention_layout.h"

// Attention for a decoder's step. Its few queries would leave most lanes of a panel empty, so here
// the depth lies along the vectors, and the threads share out the keys.
namespace frit::cpu::packed {

bool HasFewQueries(const AttentionLayout& layout, const Routines& routines);
std::shared_ptr<runtime::Kernel> FewQueriesKernel(const AttentionLayout& layout,
                                                  const Routines& routines, int threads);

}  // namespace frit::cpu::packed
