// A product of halves is summed in f32 anyway. Written as one of f32, it goes to Frit's own GEMM,
// which widens the weight as it reads it.

#include "frit/backends/gemm/rewriting.h"
#include "frit/ir/primitives/views.h"
#include "frit/passes/constants.h"
#include "frit/passes/support.h"

namespace frit::cpu {
namespace {

bool Widen(Op& op, Rewriter& rewriter, const passes::PassContext& context) {
  if (!op.Is(kMatmul) || !IsHalf(op.result().dtype()) || op.result().is_empty()) return false;
  const Value x = op.operand(0);
  const Value weight = op.operand(1);
  if (weight.rank() != 2 || !passes::IsConstantExpression(weight)) return false;
  // With more rows the arithmetic counts, and oneDNN takes halves only where the processor has
  // instructions for them.
  constexpr int64_t kMostRows = 24;
  const int64_t rows = op.result().numel().estimate() / op.result().size(-1);
  if (rows > kMostRows && passes::ChooseExternalApi(op, context)) return false;
  const auto [transpose_x, transpose_y, alpha] = MatmulOf(op);
  const Value product =
      Matmul(Cast(x, DType::kF32), Cast(weight, DType::kF32), transpose_x, transpose_y, alpha);
  rewriter.Replace(op, Cast(product, op.result().dtype()));
  return true;
}

const bool kRegistered = gemm::RegisterRule(
    "WidenHalfProducts", passes::PassKind::kProgram,
    "Multiplies by a constant of f16 or bf16 in f32, where oneDNN would be slower.", Widen);

}  // namespace
}  // namespace frit::cpu
