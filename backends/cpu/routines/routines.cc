#include "frit/backends/cpu/routines/routines.h"

#include "frit/backends/cpu/routines/argsort.h"
#include "frit/backends/cpu/routines/concat.h"
#include "frit/backends/cpu/routines/cumsum.h"
#include "frit/backends/cpu/routines/scatter.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::cpu {

std::optional<hlir::BuiltKernel> FindRoutine(const Op& op, int num_threads) {
  if (op.Is(kConcat) && routines::IsBetterCopied(op)) return routines::BuildConcat(op, num_threads);
  if (op.Is(kCumsum)) return routines::BuildCumsum(op, num_threads);
  if (op.Is(kArgsort)) return routines::BuildArgsort(op, num_threads);
  if (op.Is(kScatter)) return routines::BuildScatter(op, num_threads);
  return std::nullopt;
}

}  // namespace frit::cpu
