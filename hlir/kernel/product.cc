#include "frit/hlir/kernel/product.h"

#include "frit/hlir/kernel/stages.h"

namespace frit::hlir {

std::optional<std::array<NodeId, 2>> FactorsOf(const GenericForm& form, NodeId reduction) {
  const GenericNode& sum = form.nodes[reduction];
  if (sum.kind != GenericNode::kReduce || sum.op != ScalarOp::kAdd) return std::nullopt;
  const GenericNode& term = form.nodes[sum.operands[0]];
  if (term.kind != GenericNode::kApply || term.op != ScalarOp::kMultiply) return std::nullopt;
  return std::array{term.operands[0], term.operands[1]};
}

int64_t ReuseOf(const GenericForm& form, NodeId id) {
  return TypicalExtent(form, form.parallel_axes() & ~form.nodes[id].varies_along);
}

std::optional<Product> ProductOf(const GenericForm& form) {
  if (!form.is_contraction) return std::nullopt;
  const Stages stages = StagesOf(form);
  if (stages.passes.size() != 1) return std::nullopt;
  const Stage& stage = stages.passes[0];
  if (stage.reductions.size() != 1 || !stage.stores.empty()) return std::nullopt;
  const std::optional<std::array<NodeId, 2>> factors = FactorsOf(form, stage.reductions[0]);
  if (!factors) return std::nullopt;

  const auto [x, y] = *factors;
  const AxisSet along_x = form.nodes[x].varies_along & form.parallel_axes();
  const AxisSet along_y = form.nodes[y].varies_along & form.parallel_axes();
  return Product{.sum = stage.reductions[0],
                 .factors = {{{x, along_x & ~along_y}, {y, along_y & ~along_x}}},
                 .batch_axes = form.parallel_axes() & ~(along_x ^ along_y)};
}

}  // namespace frit::hlir
