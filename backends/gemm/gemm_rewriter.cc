#include "frit/backends/gemm/ops.h"
#include "frit/backends/gemm/rewriting.h"

namespace frit::gemm {
namespace {

bool FuseAdd(Op& add, int side, Rewriter& rewriter, const passes::PassContext& context) {
  const Value product = add.operand(side);
  const Op* producer = ExclusiveProducer(product);
  if (producer == nullptr || !IsGemm(*producer)) return false;
  // An add that repeats the product is more than an epilogue.
  if (!Same(product.numel(), add.result().numel())) return false;
  Gemm gemm = GemmOf(*producer);
  if (gemm.residual || gemm.activation.kind != Activation::kNone || !gemm.out_axes.empty()) {
    return false;
  }
  Value addend = Unbroadcast(add.operand(1 - side));
  if (const auto scaled = AsScaled(addend); scaled && !gemm.bias && IsModerate(scaled->scale)) {
    gemm.beta = scaled->scale;
    addend = Unbroadcast(scaled->value);
  }
  const std::optional<Sizes> shape =
      AddendShape(addend, add.result().sizes(), producer->result().sizes());
  if (!shape) return false;
  const InsertionScope scope(add, producer->location());
  (gemm.bias ? gemm.residual : gemm.bias) = Reshape(addend, *shape);
  return ReplaceIfAccepted(add, Create(gemm), rewriter, context);
}

bool FuseActivation(Op& op, Rewriter& rewriter, const passes::PassContext& context) {
  const Value x = ActivatedValue(op);
  const Op* producer = x ? ExclusiveProducer(x) : nullptr;
  if (producer == nullptr || !IsGemm(*producer)) return false;
  Gemm gemm = GemmOf(*producer);
  const std::optional<Activation> activation = FollowedBy(gemm.activation, op);
  if (!activation) return false;
  gemm.activation = *activation;
  const InsertionScope scope(op, producer->location());
  return ReplaceIfAccepted(op, Create(gemm), rewriter, context);
}

// A library that widens `y` as it reads it moves fewer bytes.
bool FuseWidening(Op& op, Rewriter& rewriter, const passes::PassContext& context) {
  Gemm gemm = GemmOf(op);
  const Op* cast = gemm.y.value.ProducerIf(kCast);
  if (cast == nullptr || !HoldsEveryValueOf(cast->result().dtype(), cast->operand(0).dtype())) {
    return false;
  }
  gemm.y.value = cast->operand(0);
  return ReplaceIfAccepted(op, Create(gemm), rewriter, context);
}

bool Rewrite(Op& op, Rewriter& rewriter, const passes::PassContext& context) {
  if (op.Is(kMatmul)) return ReplaceIfAccepted(op, Create(GemmOf(op)), rewriter, context);
  if (IsGemm(op)) return FuseWidening(op, rewriter, context);
  if (op.Is(kAdd)) return FuseAdd(op, 0, rewriter, context) || FuseAdd(op, 1, rewriter, context);
  return FuseActivation(op, rewriter, context);
}

const bool kRegistered = RegisterRule(
    "GemmRewriter", passes::PassKind::kProgram,
    "Turns a matmul, with the adds and activation after it, into the target's GEMM.", Rewrite);

}  // namespace
}  // namespace frit::gemm
