#include "frit/hlir/kernel/split.h"

#include <algorithm>
#include <map>
#include <utility>

#include "frit/hlir/kernel/stages.h"

namespace frit::hlir {
namespace {

// Copies what one form's stores need into another form.
class FormCopier {
 public:
  FormCopier(const GenericForm& from, std::vector<GenericAxis> axes)
      : from_(from), to_{.form = {.axes = std::move(axes)}} {}

  // In what is copied from now on, `axis` runs within one chunk, and the last axis picks the chunk.
  void SplitAxis(int axis) { split_axis_ = axis; }

  GenericForm& form() { return to_.form; }
  void Replace(NodeId id, NodeId with) { copies_[id] = with; }

  NodeId Copy(NodeId id) {
    if (const auto copy = copies_.find(id); copy != copies_.end()) return copy->second;
    GenericNode node = from_.nodes[id];
    for (NodeId& operand : node.operands) operand = Copy(operand);
    if (node.predicate != kNoNode) node.predicate = Copy(node.predicate);
    node.index = Copy(node.index);
    if (node.buffer >= 0) node.buffer = CopyBuffer(node.buffer);
    return copies_[id] = to_.form.Append(std::move(node));
  }

  // Reads come before writes, so stores are added after every node.
  void CopyStores(const std::vector<GenericStore>& stores) {
    for (const GenericStore& store : stores) Copy(store.value);
    to_.form.num_reads = static_cast<int>(to_.form.buffers.size());
    for (const GenericStore& store : stores) {
      to_.form.stores.push_back({store.buffer < 0 ? -1 : CopyBuffer(store.buffer),
                                 Copy(store.index), Copy(store.value), store.check});
    }
  }

  int AddBuffer(const SymbolicType& type, int origin) {
    to_.form.buffers.push_back(type);
    to_.origins.push_back(origin);
    return static_cast<int>(to_.origins.size()) - 1;
  }

  SplitPart Finish() { return std::move(to_); }

 private:
  GenericAffine Copy(const GenericAffine& index) {
    GenericAffine copy{index.constant, index.axes};
    for (const auto& [id, factor] : index.nodes)
      copy = copy + GenericAffine{.nodes = {{Copy(id), factor}}};
    if (const Size factor = index.FactorOf(split_axis_); !Same(factor, 0)) {
      copy.axes.emplace_back(to_.form.axes.size() - 1, factor * to_.form.axes[split_axis_].extent);
    }
    return copy;
  }

  int CopyBuffer(int buffer) {
    if (!buffers_.contains(buffer)) buffers_[buffer] = AddBuffer(from_.buffers[buffer], buffer);
    return buffers_[buffer];
  }

  const GenericForm& from_;
  SplitPart to_;
  int split_axis_ = -1;
  std::map<NodeId, NodeId> copies_;
  std::map<int, int> buffers_;
};

// The axis to split, and the most chunks up to `wanted` that divide it.
std::pair<int, int64_t> ChooseSplit(const GenericForm& form, int64_t wanted, int vector_axis,
                                    int64_t lanes) {
  std::pair<int, int64_t> best(-1, 1);
  for (int axis = 0; axis < std::ssize(form.axes); ++axis) {
    if (!form.axes[axis].is_reduction) continue;
    const Size count = form.axes[axis].extent / (axis == vector_axis ? lanes : 1);
    for (int64_t chunks = wanted; chunks > best.second; --chunks) {
      if (ExactQuotient(count, chunks)) best = {axis, chunks};
    }
  }
  return best;
}

// The place of a partial result: by chunk, and then row-major over the parallel axes.
GenericAffine PartialIndex(const GenericForm& form, int chunk_axis) {
  GenericAffine index{.axes = {{chunk_axis, 1}}};
  for (int axis = 0; axis < std::ssize(form.axes); ++axis) {
    if (form.axes[axis].is_reduction) continue;
    index = index * form.axes[axis].extent + GenericAffine{.axes = {{axis, 1}}};
  }
  return index;
}

}  // namespace

int64_t ChunksWanted(int64_t tasks, int64_t steps, const SplitCosts& costs) {
  if (tasks == 0 || tasks >= costs.enough_tasks || steps < costs.least_steps ||
      tasks * steps < costs.least_total_steps) {
    return 1;
  }
  return std::min(
      {steps / costs.least_steps_in_chunk, costs.most_chunks, costs.most_tasks / tasks});
}

std::optional<SplitForm> SplitReduction(const GenericForm& form, int64_t most_chunks,
                                        int vector_axis, int64_t lanes) {
  const Stages stages = StagesOf(form);
  const std::vector<GenericStore> row_stores = StoresAt(form, stages.row_stores);
  const auto needs_a_reduction = [&](const GenericStore& store) {
    return form.nodes[store.value].depth > 0;
  };
  if (stages.passes.size() != 1 || row_stores.empty() ||
      !std::ranges::all_of(row_stores, needs_a_reduction)) {
    return std::nullopt;
  }
  const Stage& stage = stages.passes[0];
  const auto [axis, count] = ChooseSplit(form, most_chunks, vector_axis, lanes);
  if (count == 1) return std::nullopt;

  std::vector<GenericAxis> axes = form.axes;
  axes[axis].extent /= count;
  axes.push_back({count, false});
  FormCopier chunks(form, axes);
  chunks.SplitAxis(axis);
  chunks.form().is_contraction = form.is_contraction;
  axes = form.axes;
  for (GenericAxis& each : axes) each.extent = each.is_reduction ? Size(1) : each.extent;
  axes[axis].extent = count;
  FormCopier totals(form, axes);

  for (NodeId id : stage.reductions) chunks.Copy(id);
  chunks.CopyStores(StoresAt(form, stage.stores));
  std::vector<SymbolicType> partials;
  for (NodeId id : stage.reductions) {
    GenericNode total = form.nodes[id];
    const SymbolicType type{total.dtype, {count, form.Extent(form.parallel_axes())}};
    const auto origin = static_cast<int>(form.buffers.size() + partials.size());
    partials.push_back(type);
    chunks.form().stores.push_back({chunks.AddBuffer(type, origin),
                                    PartialIndex(form, static_cast<int>(form.axes.size())),
                                    chunks.Copy(id)});
    total.operands = {totals.form().Append({.kind = GenericNode::kLoad,
                                            .dtype = total.dtype,
                                            .index = PartialIndex(form, axis),
                                            .buffer = totals.AddBuffer(type, origin)})};
    totals.Replace(id, totals.form().Append(total));
  }
  totals.CopyStores(row_stores);
  return SplitForm{chunks.Finish(), totals.Finish(), std::move(partials)};
}

}  // namespace frit::hlir
