#include "frit/hlir/kernel/stages.h"

namespace frit::hlir {

Stages StagesOf(const GenericForm& form) {
  Stages stages;
  const auto stage_that_computes = [&](NodeId value) -> Stage& {
    const size_t number = form.nodes[value].depth;
    if (stages.passes.size() <= number) stages.passes.resize(number + 1);
    return stages.passes[number];
  };
  for (NodeId id = 0; id < std::ssize(form.nodes); ++id) {
    const GenericNode& node = form.nodes[id];
    if (node.kind == GenericNode::kReduce)
      stage_that_computes(node.operands[0]).reductions.push_back(id);
  }
  for (int position = 0; position < std::ssize(form.stores); ++position) {
    const GenericStore& store = form.stores[position];
    (form.IsFull(store) ? stage_that_computes(store.value).stores : stages.row_stores)
        .push_back(position);
  }
  return stages;
}

std::vector<NodeId> RootsOf(const GenericForm& form, const Stage& stage) {
  std::vector<NodeId> roots;
  roots.reserve(stage.reductions.size() + stage.stores.size());
  for (NodeId id : stage.reductions) roots.push_back(form.nodes[id].operands[0]);
  for (int position : stage.stores) roots.push_back(form.stores[position].value);
  return roots;
}

std::vector<GenericStore> StoresAt(const GenericForm& form, const std::vector<int>& positions) {
  std::vector<GenericStore> stores;
  stores.reserve(positions.size());
  for (int position : positions) stores.push_back(form.stores[position]);
  return stores;
}

}  // namespace frit::hlir
