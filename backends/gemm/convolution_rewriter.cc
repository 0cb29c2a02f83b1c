#include "frit/backends/gemm/ops.h"
#include "frit/backends/gemm/rewriting.h"

namespace frit::gemm {
namespace {

// The convolution that makes `value` for one reader.
std::optional<Convolution> FusibleConvolution(Value value) {
  const Op* op = value.num_uses() == 1 ? value.producer() : nullptr;
  if (op == nullptr || !(op->Is(kConv2d) || op->Is(kFusedConv2d))) return std::nullopt;
  return ConvolutionOf(*op);
}

bool VariesOnlyByChannel(Value addend, const Convolution& convolution) {
  const int64_t axis = addend.rank() - (convolution.window.channels_last ? 1 : 3);
  const Size channels = convolution.weight.dim(0);
  return Same(addend.numel(), channels) &&
         (Same(channels, 1) || (axis >= 0 && Same(addend.dim(axis), channels)));
}

bool FuseAdd(Op& add, int side, Rewriter& rewriter, const passes::PassContext& context) {
  std::optional<Convolution> convolution = FusibleConvolution(add.operand(side));
  if (!convolution || convolution->activation.kind != Activation::kNone ||
      !Same(add.operand(side).symbolic_type(), add.result().symbolic_type())) {
    return false;
  }
  const Value addend = Unbroadcast(add.operand(1 - side));
  if (!convolution->bias && VariesOnlyByChannel(addend, *convolution)) {
    convolution->bias = Reshape(addend, {addend.numel()});
  } else if (!convolution->residual && Same(addend.symbolic_type(), add.result().symbolic_type())) {
    convolution->residual = addend;
  } else {
    return false;
  }
  const InsertionScope scope(add, add.operand(side).producer()->location());
  return ReplaceIfAccepted(add, Create(*convolution), rewriter, context);
}

bool Rewrite(Op& op, Rewriter& rewriter, const passes::PassContext& context) {
  if (op.Is(kAdd)) return FuseAdd(op, 0, rewriter, context) || FuseAdd(op, 1, rewriter, context);
  const Value x = ActivatedValue(op);
  std::optional<Convolution> convolution = x ? FusibleConvolution(x) : std::nullopt;
  const auto activation = convolution ? FollowedBy(convolution->activation, op) : std::nullopt;
  if (!activation) return false;
  convolution->activation = *activation;
  const InsertionScope scope(op, x.producer()->location());
  return ReplaceIfAccepted(op, Create(*convolution), rewriter, context);
}

const bool kRegistered = RegisterRule(
    "ConvolutionRewriter", passes::PassKind::kProgram,
    "Fuses a convolution with the bias, residual add and activation after it.", Rewrite);

}  // namespace
}  // namespace frit::gemm
