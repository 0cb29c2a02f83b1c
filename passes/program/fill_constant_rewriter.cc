#include "frit/passes/support.h"

namespace frit::passes {
namespace {

bool RewriteToFill(Op& op, Rewriter& rewriter) {
  const bool is_view = op.Has(kMovesElements) && !op.def().is_composite() && !op.is_custom_call();
  if (!is_view && !IsElementwisePrimitive(op)) return false;
  if (op.num_operands() == 0 || op.Has(kRandom) || op.Has(kHasEffects)) return false;
  for (int index = 0; index < op.num_operands(); ++index) {
    if (op.operand(index).ProducerIf(kFillConstant) == nullptr) return false;
  }
  Scalar value = *FillValueOf(op.operand(0));
  if (!is_view) {
    Tensors elements;
    for (Value operand : op.operands()) {
      elements.push_back(Tensor::Full({operand.dtype(), {}}, *FillValueOf(operand)));
    }
    value = EvaluateOn(op, elements)[0].Get(0);
  }
  rewriter.Replace(op, Fill(op.module(), op.result().sizes(), value, op.result().dtype()));
  return true;
}

const bool kRegistered =
    RegisterRule("FillConstantRewriter", PassKind::kProgram,
                 "Turns a view or an elementwise op of fills into a fill.", RewriteToFill);

}  // namespace
}  // namespace frit::passes
