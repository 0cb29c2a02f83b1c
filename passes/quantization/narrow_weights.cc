// Gives every weight that someone else has quantised one form, `dequantize_groups`, so that a
// target has only that to recognise.

#include "frit/ir/primitives/views.h"
#include "frit/passes/constants.h"
#include "frit/passes/quantization/layers.h"
#include "frit/passes/support.h"

namespace frit::passes {
namespace {

// Such a product is taken in integers, with the weight as it stands.
bool HasQuantisedInput(const Layer& layer) {
  Value x = layer.op->operand(0);
  while (x.producer() != nullptr && x.producer()->Has(kMovesElements)) x = x.producer()->operand(0);
  return !layer.is_lookup && x.ProducerIf(frontend::kDequantize) != nullptr;
}

// Only the rows that are looked up are then widened.
bool LookUpBeforeWidening(Op& gather, Rewriter& rewriter) {
  const Op* cast = gather.operand(0).ProducerIf(kCast);
  if (cast == nullptr || !cast->operand(0).ProducerIf(kConstant) ||
      ByteWidth(cast->operand(0).dtype()) >= ByteWidth(cast->result().dtype())) {
    return false;
  }
  rewriter.Replace(gather, Cast(Gather(cast->operand(0), IndicesOf(gather), AxesOf(gather)),
                                gather.result().dtype()));
  return true;
}

bool Narrow(Op& op, Rewriter& rewriter) {
  if (op.Is(kGather) && LookUpBeforeWidening(op, rewriter)) return true;
  const std::optional<Layer> layer = LayerOf(op);
  if (!layer) return false;
  std::optional<ByteWeight> weight = ByteWeightOf(layer->weight);
  if (!weight || (weight->scales.shape()[1] == 1 && HasQuantisedInput(*layer))) return false;
  const Value rows = Dequantized(AsGroups(*weight, op.module()));
  rewriter.Replace(op,
                   layer->is_lookup ? layer->LookUp(rows) : layer->Multiply(op.operand(0), rows));
  return true;
}

const bool kRegistered = RegisterPass(
    {"NarrowWeights", PassKind::kProgram,
     "Writes each matrix that is made of constant bytes and scales as one dequantize_groups.",
     [](Module& module, const PassContext&) {
       const bool copied = CopySourcesIntoBlocks(module);
       return ApplyRule(module, Narrow) || copied;
     }});

}  // namespace
}  // namespace frit::passes
