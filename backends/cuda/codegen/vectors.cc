#include "frit/backends/cuda/codegen/vectors.h"

#include <algorithm>

#include "frit/backends/cuda/codegen/plan.h"

namespace frit::cuda {
namespace {

using hlir::GenericAffine;
using hlir::GenericForm;
using hlir::GenericNode;

// Whether the index counts up from a multiple of `multiple` within each vector.
bool StartsAtMultiples(const GenericForm& form, const GenericAffine& index, int axis,
                       int64_t multiple) {
  const auto is_whole = [&](const auto& term) {
    return term.first == axis || ExactQuotient(term.second, multiple);
  };
  const auto is_fixed_and_whole = [&](const auto& term) {
    return !(form.nodes[term.first].varies_along & hlir::AxisBit(axis)) &&
           ExactQuotient(term.second, multiple);
  };
  return Same(index.FactorOf(axis), 1) && ExactQuotient(index.constant, multiple) &&
         std::ranges::all_of(index.axes, is_whole) &&
         std::ranges::all_of(index.nodes, is_fixed_and_whole);
}

// As the edge of a pad or of a concat's piece is, when it falls between vectors.
bool IsBoundBetweenVectors(const GenericForm& form, const GenericNode& node, Vector vector) {
  if (node.op != ScalarOp::kLess && node.op != ScalarOp::kGreaterEqual) return false;
  const GenericNode& position = form.nodes[node.operands[0]];
  const GenericNode& bound = form.nodes[node.operands[1]];
  if (position.kind != GenericNode::kIndex || bound.varies_along != 0) return false;
  if (bound.kind != GenericNode::kConstant && bound.kind != GenericNode::kIndex) return false;
  const Size edge =
      bound.kind == GenericNode::kIndex ? bound.index.constant : bound.constant.AsInt();
  return StartsAtMultiples(form, position.index + -(edge % vector.lanes), vector.axis,
                           vector.lanes);
}

}  // namespace

std::vector<Access> AccessesOf(const GenericForm& form) {
  std::vector<Access> accesses;
  const auto add = [&](int buffer, const GenericAffine& index) {
    if (buffer < 0) return;
    const int64_t width = ByteWidth(form.buffers[buffer].dtype);
    accesses.push_back(
        {buffer, &index, width, width * hlir::TypicalExtent(form, form.VariesAlong(index))});
  };
  for (const GenericNode& node : form.nodes) add(node.buffer, node.index);
  for (const hlir::GenericStore& store : form.stores) add(store.buffer, store.index);
  return accesses;
}

bool IsPackable(const GenericForm& form, const Ints& alignments, int buffer,
                const GenericAffine& index, Vector vector) {
  const int64_t width = ByteWidth(form.buffers[buffer].dtype);
  const int64_t bytes = std::min(kVectorBytes, vector.lanes * width);
  return vector.lanes > 1 && alignments[buffer] >= bytes &&
         StartsAtMultiples(form, index, vector.axis, bytes / width);
}

Vector VectorAlong(const GenericForm& form, const Ints& alignments, int axis) {
  // These bound a kernel's code and its registers.
  constexpr int64_t kMaxLanes = 8;
  constexpr int64_t kMaxBytesInFlight = 320;
  std::vector<Access> accesses = AccessesOf(form);
  std::erase_if(accesses,
                [&](const Access& access) { return !Same(access.index->FactorOf(axis), 1); });
  if (accesses.empty()) return {axis};
  const int64_t most_bytes = std::ranges::max(accesses, {}, &Access::bytes).bytes;
  int64_t narrowest = kVectorBytes;
  int64_t widths = 0;
  for (const Access& access : accesses) {
    if (4 * access.bytes > most_bytes) narrowest = std::min(narrowest, access.width);
    widths += access.width;
  }
  for (int64_t lanes = std::min(kMaxLanes, kVectorBytes / narrowest); lanes > 1; lanes /= 2) {
    if (!ExactQuotient(form.axes[axis].extent, lanes) || lanes * widths > kMaxBytesInFlight)
      continue;
    // Lanes spread out the accesses that cannot be packed, which costs those their coalescing.
    int64_t gain = 0;
    for (const Access& access : accesses) {
      const bool packs = IsPackable(form, alignments, access.buffer, *access.index, {axis, lanes});
      gain += packs ? access.bytes : -access.bytes;
    }
    if (gain >= 0) return {axis, lanes};
  }
  return {axis};
}

std::vector<bool> VariesByLane(const GenericForm& form, Vector vector) {
  std::vector<bool> varies(form.nodes.size());
  for (size_t id = 0; id < varies.size() && vector.lanes > 1; ++id) {
    const GenericNode& node = form.nodes[id];
    if (node.kind == GenericNode::kReduce) {
      varies[id] = !form.axes[vector.axis].is_reduction;
    } else if (!IsBoundBetweenVectors(form, node, vector)) {
      varies[id] = !Same(node.index.FactorOf(vector.axis), 0) ||
                   std::ranges::any_of(node.Dependencies(), [&](int of) { return varies[of]; });
    }
  }
  return varies;
}

Size CountVectors(const GenericForm& form, hlir::AxisSet axes, Vector vector) {
  return form.Extent(axes) / (axes & hlir::AxisBit(vector.axis) ? vector.lanes : 1);
}

}  // namespace frit::cuda
