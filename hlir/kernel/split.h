#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "frit/hlir/kernel/costs.h"
#include "frit/hlir/kernel/generic_form.h"

// Splitting a long reduction into chunks that run in parallel.
namespace frit::hlir {

// How many chunks to make of a reduction whose `tasks` each take `steps`. One means no split.
int64_t ChunksWanted(int64_t tasks, int64_t steps, const SplitCosts& costs);

// One of the two kernels that a split makes.
struct SplitPart {
  GenericForm form;
  // For each of this form's buffers, its position among the whole form's buffers. Positions past
  // the last of those continue in `SplitForm::partials`.
  std::vector<int> origins;
};

struct SplitForm {
  // Reduces each chunk into the partial results, and does the full stores.
  SplitPart chunks;
  // Combines the partial results, and does the other stores. Of its reduction axes, all but the
  // one that was split have an extent of 1.
  SplitPart totals;
  // Temporary buffers, one for each reduction.
  std::vector<SymbolicType> partials;
};

// Splits one reduction axis into equal chunks: as many as possible, up to `most_chunks`. A chunk
// along `vector_axis` is a multiple of `lanes` long. Nothing if no extent divides so, or if a
// reduction's result is needed along the reduction axes, as in a softmax.
std::optional<SplitForm> SplitReduction(const GenericForm& form, int64_t most_chunks,
                                        int vector_axis = -1, int64_t lanes = 1);

}  // namespace frit::hlir
