#include "frit/backends/cpu/routines/routines.h"

#include <algorithm>

#include "frit/backends/cpu/routines/argsort.h"
#include "frit/backends/cpu/routines/concat.h"
#include "frit/backends/cpu/routines/running.h"
#include "frit/backends/cpu/routines/scatter.h"
#include "frit/backends/cpu/routines/support.h"
#include "frit/ir/core/module.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::cpu {
namespace {

using Builder = hlir::BuiltKernel (*)(const Op&, const SizeValues&, int num_threads);

Builder BuilderFor(const Op& op) {
  if (op.Is(kConcat) && routines::IsBetterCopied(op)) return routines::BuildConcat;
  if (op.Is(kCumsum)) return routines::BuildRunning;
  if (op.Is(kArgsort)) return routines::BuildArgsort;
  return op.Is(kScatter) ? routines::BuildScatter : nullptr;
}

}  // namespace

std::optional<hlir::BuiltKernel> FindRoutine(const Op& op, int num_threads) {
  const Builder build = BuilderFor(op);
  if (build == nullptr) return std::nullopt;
  hlir::BuiltKernel built = build(op, routines::HintsOf(op), num_threads);
  if (!std::ranges::all_of(op.operands(), &Value::is_static)) {
    built.takes_empty_operands = true;
    built.for_sizes = [=, &op](const SizeValues& value_of) {
      return build(op, value_of, num_threads);
    };
  }
  return built;
}

}  // namespace frit::cpu
