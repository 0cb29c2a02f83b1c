// What a tensor is after a write that autograd did not record: it has the elements of `value`, and
// its gradient still goes to `history`.

#include "frit/frontend/autodiff/rules.h"
#include "frit/ir/error.h"

namespace frit::frontend {
namespace {

Values Decompose(const Op& op) {
  Require(op.operand(0).symbolic_type() == op.operand(1).symbolic_type(),
          "the operands' types differ");
  return {Identity(op.operand(0))};
}

const bool kRegistered[] = {
    RegisterOp(
        {.schema = "straight_through(Tensor value, Tensor history)", .decompose = Decompose}),
    RegisterGradient("straight_through",
                     [](const Op&, Value g, int operand) { return operand == 1 ? g : Value(); })};

}  // namespace
}  // namespace frit::frontend
