#include <algorithm>

#include "frit/ir/primitives/views.h"
#include "frit/passes/support.h"

namespace frit::passes {
namespace {

bool CollapseTransposes(Op& outer, Rewriter& rewriter) {
  const Op* inner = outer.Is(kTranspose) ? outer.operand(0).ProducerIf(kTranspose) : nullptr;
  if (inner == nullptr) return false;
  const Value source = inner->operand(0);
  const Ints axes = Permute(AxesOf(*inner), AxesOf(outer));
  Forward(outer, {std::ranges::is_sorted(axes) ? source : Transpose(source, axes)}, rewriter);
  return true;
}

const bool kRegistered = RegisterRule("TransposeCollapsing", PassKind::kProgram,
                                      "Composes chains of transposes.", CollapseTransposes);

}  // namespace
}  // namespace frit::passes
