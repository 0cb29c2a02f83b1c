#include <algorithm>

#include "frit/backends/gemm/ops.h"
#include "frit/backends/gemm/rewriting.h"
#include "frit/ir/primitives/views.h"

namespace frit::gemm {
namespace {

Sizes BatchOf(Value value) { return Sizes(value.sizes().begin(), value.sizes().end() - 2); }

// Whether `op` changes nothing about its operand but the batch axes.
bool KeepsMatrices(const Op& op) {
  const Value from = op.operand(0);
  return from.rank() >= 2 && Same(from.dim(-1), op.result().dim(-1)) &&
         Same(from.dim(-2), op.result().dim(-2));
}

bool SwapsLastTwoAxes(const Op& transpose) {
  Ints swapped = Iota(transpose.result().rank());
  std::swap(swapped.end()[-1], swapped.end()[-2]);
  return AxesOf(transpose) == swapped;
}

bool FoldProducer(Gemm::Factor& factor, const Gemm::Factor& other, double& alpha) {
  const Op* producer = factor.value.producer();
  if (producer == nullptr) return false;
  if (const auto scaled = AsScaled(factor.value);
      scaled && IsModerate(scaled->scale) && IsModerate(alpha * scaled->scale)) {
    alpha *= scaled->scale;
    factor.value = scaled->value;
    return true;
  }
  const bool swaps = producer->Is(kTranspose) && SwapsLastTwoAxes(*producer);
  const bool repeats_what_matmul_would =
      producer->Is(kBroadcastTo) && KeepsMatrices(*producer) &&
      Same(BroadcastShapes(BatchOf(producer->operand(0)), BatchOf(other.value)),
           BroadcastShapes(BatchOf(factor.value), BatchOf(other.value)));
  if (!swaps && !repeats_what_matmul_would) return false;
  factor.transpose ^= swaps;
  factor.value = producer->operand(0);
  return true;
}

// Core ATen flattens the batch axes of both operands for `bmm`, which hides the transposes and
// broadcasts above them.
bool RestoreBatchAxes(Gemm& gemm) {
  const Op* x = gemm.x.value.ProducerIf(kReshape);
  const Op* y = gemm.y.value.ProducerIf(kReshape);
  if (x == nullptr || y == nullptr || !KeepsMatrices(*x) || !KeepsMatrices(*y) ||
      !Same(BatchOf(x->result()), BatchOf(y->result())) ||
      !Same(BatchOf(x->operand(0)), BatchOf(y->operand(0)))) {
    return false;
  }
  gemm.x.value = x->operand(0);
  gemm.y.value = y->operand(0);
  return true;
}

bool FoldInputs(Op& op, Rewriter& rewriter, const passes::PassContext&) {
  // A reshape of nothing may change even the number of matrices.
  if (!op.Is(kMatmul) || op.result().is_empty() || op.operand(0).is_empty()) return false;
  Gemm gemm = GemmOf(op);
  if (!FoldProducer(gemm.x, gemm.y, gemm.alpha) && !FoldProducer(gemm.y, gemm.x, gemm.alpha) &&
      !RestoreBatchAxes(gemm)) {
    return false;
  }
  const Value product =
      Matmul(gemm.x.value, gemm.y.value, gemm.x.transpose, gemm.y.transpose, gemm.alpha);
  rewriter.Replace(op, Reshape(product, op.result().sizes()));
  return true;
}

const bool kRegistered = RegisterRule(
    "TransposeFoldingInput", passes::PassKind::kProgram,
    "Folds a swap of the last two axes, a scale or a batch broadcast into a matmul.", FoldInputs);

}  // namespace
}  // namespace frit::gemm
