// With few rows a product only waits for its weight, so it should read the narrow form. cuBLAS
// cannot, but a generated reduction can: fusion puts the widening inside it. With more rows, a
// generated kernel widens the weight into the arena, where cuBLAS reads it.

#include "frit/frontend/quantized/ops.h"
#include "frit/ir/primitives/views.h"
#include "frit/passes/support.h"

namespace frit::cuda {
namespace {

// Each row reads the weight again. This many move about as many bytes as writing it out in f32 and
// reading that back.
constexpr int64_t kMostRows = 8;

bool MultiplyByRow(Op& op, Rewriter& rewriter) {
  const Value weight = op.operand(1);
  const auto [transpose_x, transpose_y, alpha] = MatmulOf(op);
  if (weight.rank() != 2 || transpose_x || !transpose_y || weight.is_empty()) return false;
  const Value x = op.operand(0);
  const Size rows = x.numel() / weight.dim(1);
  if (!KnownAtMost(rows, kMostRows)) return false;
  const Value sums = ReduceSum(Reshape(x, {rows, 1, weight.dim(1)}) * weight, {2});
  rewriter.Replace(op, Reshape(alpha == 1 ? sums : sums * alpha, op.result().sizes()));
  return true;
}

bool LookUpCodes(Op& op, Rewriter& rewriter) {
  if (AxesOf(op) != Ints{0} || op.operand(0).rank() != 2) return false;
  frontend::Groups groups = frontend::GroupsOf(*op.operand(0).producer());
  for (Value* part : {&groups.codes, &groups.scales, &groups.zeros}) {
    if (*part) *part = Gather(*part, IndicesOf(op), {0});
  }
  rewriter.Replace(op, Dequantized(groups));
  return true;
}

bool Rewrite(Op& op, Rewriter& rewriter) {
  const auto is_narrow = [&](int index) {
    return op.operand(index).ProducerIf(frontend::kDequantizeGroups);
  };
  if (op.Is(kGather)) return is_narrow(0) && LookUpCodes(op, rewriter);
  return op.Is(kMatmul) && is_narrow(1) && MultiplyByRow(op, rewriter);
}

const bool kRegistered = passes::RegisterRule(
    "WidenInKernel", passes::PassKind::kProgram,
    "Writes lookups, and products of a few rows, so that their kernels widen a quantised weight.",
    Rewrite);

}  // namespace
}  // namespace frit::cuda
