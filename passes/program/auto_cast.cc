#include <algorithm>

#include "frit/passes/support.h"

namespace frit::passes {
namespace {

bool ComputeInF32(Op& op, Rewriter& rewriter) {
  if (!op.Has(kPrefersF32) || op.is_custom_call()) return false;
  Values operands = op.operands();
  if (std::ranges::none_of(operands, IsHalf, &Value::dtype)) return false;
  for (Value& operand : operands) {
    if (IsHalf(operand.dtype())) operand = Cast(operand, DType::kF32);
  }
  Values results = Recreate(op, operands, op.module()).results();
  for (Value& result : results) result = Cast(result, op.result(result.index()).dtype());
  rewriter.Replace(op, results);
  return true;
}

const bool kRegistered = RegisterRule(
    "AutoCast", PassKind::kProgram,
    "Computes f16 and bf16 transcendentals, sums and norms in f32, and casts back.", ComputeInF32);

}  // namespace
}  // namespace frit::passes
