#include <algorithm>

#include "frit/backends/cuda/codegen/schedules.h"

namespace frit::cuda {
namespace {

using hlir::Affine;
using hlir::KernelForm;
using hlir::Node;
using hlir::NodeId;

// Copies what one form's stores need into another form.
class FormCopier {
 public:
  FormCopier(const BoundForm& from, std::vector<hlir::Axis> axes)
      : from_(from), to_{.form = {.axes = std::move(axes)}} {}

  // From now on `axis` counts within chunks, and the last axis counts those.
  void SplitAxis(int axis) { split_axis_ = axis; }

  KernelForm& form() { return to_.form; }
  void Replace(NodeId id, NodeId with) { copies_[id] = with; }

  NodeId Copy(NodeId id) {
    if (const auto copy = copies_.find(id); copy != copies_.end()) return copy->second;
    Node node = from_.form.nodes[id];
    for (NodeId& operand : node.operands) operand = Copy(operand);
    if (node.predicate != hlir::kNoNode) node.predicate = Copy(node.predicate);
    node.index = Copy(node.index);
    if (node.buffer >= 0) node.buffer = CopyBuffer(node.buffer);
    return copies_[id] = to_.form.Append(std::move(node));
  }

  // Reads come before writes, so stores are added after every node.
  void CopyStores(const std::vector<hlir::Store>& stores) {
    for (const hlir::Store& store : stores) Copy(store.value);
    to_.form.num_reads = static_cast<int>(to_.form.buffers.size());
    for (const hlir::Store& store : stores) {
      to_.form.stores.push_back({store.buffer < 0 ? -1 : CopyBuffer(store.buffer),
                                 Copy(store.index), Copy(store.value), store.check});
    }
  }

  int AddBuffer(const TensorType& type, Pointer pointer, int64_t alignment) {
    to_.form.buffers.push_back(type);
    to_.pointers.push_back(pointer);
    to_.alignments.push_back(alignment);
    return static_cast<int>(to_.pointers.size()) - 1;
  }

  BoundForm Finish() { return std::move(to_); }

 private:
  Affine Copy(const Affine& index) {
    Affine copy{index.constant, index.axes};
    for (const auto& [id, factor] : index.nodes)
      copy = copy + Affine{.nodes = {{Copy(id), factor}}};
    if (const int64_t factor = index.FactorOf(split_axis_); factor != 0) {
      copy.axes.emplace_back(to_.form.axes.size() - 1, factor * to_.form.axes[split_axis_].extent);
    }
    return copy;
  }

  int CopyBuffer(int buffer) {
    if (!buffers_.contains(buffer)) {
      buffers_[buffer] =
          AddBuffer(from_.form.buffers[buffer], from_.pointers[buffer], from_.alignments[buffer]);
    }
    return buffers_[buffer];
  }

  const BoundForm& from_;
  BoundForm to_;
  int split_axis_ = -1;
  std::map<NodeId, NodeId> copies_;
  std::map<int, int> buffers_;
};

// The axis to split, and the most chunks up to `wanted` that divide it.
std::pair<int, int64_t> ChooseSplit(const KernelForm& form, Vector vector, int64_t wanted) {
  std::pair<int, int64_t> best(-1, 1);
  for (int axis = 0; axis < std::ssize(form.axes); ++axis) {
    if (!form.axes[axis].is_reduction) continue;
    const int64_t count = CountVectors(form, hlir::AxisBit(axis), vector);
    for (int64_t chunks = wanted; chunks > best.second; --chunks) {
      if (count % chunks == 0) best = {axis, chunks};
    }
  }
  return best;
}

// Row-major over the parallel axes, within the chunk that `chunk_axis` counts.
Affine PartialIndex(const KernelForm& form, int chunk_axis) {
  Affine index{.axes = {{chunk_axis, 1}}};
  for (int axis = 0; axis < std::ssize(form.axes); ++axis) {
    if (form.axes[axis].is_reduction) continue;
    index = index * form.axes[axis].extent + Affine{.axes = {{axis, 1}}};
  }
  return index;
}

}  // namespace

std::optional<std::pair<BoundForm, BoundForm>> SplitReduction(const BoundForm& bound, Vector vector,
                                                              int64_t chunks, KernelPlan& plan) {
  const KernelForm& form = bound.form;
  std::vector<hlir::Store> full_stores;
  std::vector<hlir::Store> row_stores;
  for (const hlir::Store& store : form.stores) {
    const bool is_full = (form.VariesAlong(store.index) & form.reduction_axes()) != 0;
    if (form.nodes[store.value].depth != (is_full ? 0 : 1)) return std::nullopt;
    (is_full ? full_stores : row_stores).push_back(store);
  }
  const auto [axis, count] = ChooseSplit(form, vector, chunks);
  if (count == 1 || row_stores.empty()) return std::nullopt;

  std::vector<hlir::Axis> axes = form.axes;
  axes[axis].extent /= count;
  axes.push_back({count, false});
  FormCopier first(bound, axes);
  first.SplitAxis(axis);
  first.form().is_contraction = form.is_contraction;
  axes = form.axes;
  for (hlir::Axis& each : axes) each.extent = each.is_reduction ? 1 : each.extent;
  axes[axis].extent = count;
  FormCopier second(bound, axes);

  std::vector<NodeId> reductions;
  for (NodeId id = 0; id < std::ssize(form.nodes); ++id) {
    if (form.nodes[id].kind != Node::kReduce) continue;
    reductions.push_back(id);
    first.Copy(id);
  }
  first.CopyStores(full_stores);
  for (NodeId id : reductions) {
    Node total = form.nodes[id];
    const TensorType type{total.dtype, {count, form.Extent(form.parallel_axes())}};
    const Pointer partials = plan.AllocateScratch(type.num_bytes());
    first.form().stores.push_back({first.AddBuffer(type, partials, kVectorBytes),
                                   PartialIndex(form, static_cast<int>(form.axes.size())),
                                   first.Copy(id)});
    total.operands = {
        second.form().Append({.kind = Node::kLoad,
                              .dtype = total.dtype,
                              .index = PartialIndex(form, axis),
                              .buffer = second.AddBuffer(type, partials, kVectorBytes)})};
    second.Replace(id, second.form().Append(total));
  }
  second.CopyStores(row_stores);
  return std::pair(first.Finish(), second.Finish());
}

}  // namespace frit::cuda
