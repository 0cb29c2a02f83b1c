#include "frit/backends/cuda/codegen/vectors.h"

#include <algorithm>

#include "frit/backends/cuda/codegen/plan.h"

namespace frit::cuda {
namespace {

using hlir::Affine;
using hlir::KernelForm;
using hlir::Node;

// Whether the index counts up from a multiple of `multiple` within each vector.
bool StartsAtMultiples(const KernelForm& form, const Affine& index, int axis, int64_t multiple) {
  const auto is_whole = [&](const auto& term) {
    return term.first == axis || term.second % multiple == 0;
  };
  const auto is_fixed_and_whole = [&](const auto& term) {
    return !(form.nodes[term.first].varies_along & hlir::AxisBit(axis)) &&
           term.second % multiple == 0;
  };
  return index.FactorOf(axis) == 1 && index.constant % multiple == 0 &&
         std::ranges::all_of(index.axes, is_whole) &&
         std::ranges::all_of(index.nodes, is_fixed_and_whole);
}

// As the edge of a pad or of a concat's piece is, when it falls between vectors.
bool IsBoundBetweenVectors(const KernelForm& form, const Node& node, Vector vector) {
  if (node.op != ScalarOp::kLess && node.op != ScalarOp::kGreaterEqual) return false;
  const Node& position = form.nodes[node.operands[0]];
  const Node& bound = form.nodes[node.operands[1]];
  return position.kind == Node::kIndex && bound.kind == Node::kConstant &&
         StartsAtMultiples(form, position.index + -(bound.constant.AsInt() % vector.lanes),
                           vector.axis, vector.lanes);
}

}  // namespace

std::vector<Access> AccessesOf(const KernelForm& form) {
  std::vector<Access> accesses;
  const auto add = [&](int buffer, const Affine& index) {
    if (buffer < 0) return;
    const int64_t width = ByteWidth(form.buffers[buffer].dtype);
    accesses.push_back({buffer, &index, width, width * form.Extent(form.VariesAlong(index))});
  };
  for (const Node& node : form.nodes) add(node.buffer, node.index);
  for (const hlir::Store& store : form.stores) add(store.buffer, store.index);
  return accesses;
}

bool IsPackable(const KernelForm& form, const Ints& alignments, int buffer, const Affine& index,
                Vector vector) {
  const int64_t width = ByteWidth(form.buffers[buffer].dtype);
  const int64_t bytes = std::min(kVectorBytes, vector.lanes * width);
  return vector.lanes > 1 && alignments[buffer] >= bytes &&
         StartsAtMultiples(form, index, vector.axis, bytes / width);
}

Vector VectorAlong(const KernelForm& form, const Ints& alignments, int axis) {
  // These bound a kernel's code and its registers.
  constexpr int64_t kMaxLanes = 8;
  constexpr int64_t kMaxBytesInFlight = 320;
  std::vector<Access> accesses = AccessesOf(form);
  std::erase_if(accesses, [&](const Access& access) { return access.index->FactorOf(axis) != 1; });
  if (accesses.empty()) return {axis};
  const int64_t most_bytes = std::ranges::max(accesses, {}, &Access::bytes).bytes;
  int64_t narrowest = kVectorBytes;
  int64_t widths = 0;
  for (const Access& access : accesses) {
    if (4 * access.bytes > most_bytes) narrowest = std::min(narrowest, access.width);
    widths += access.width;
  }
  for (int64_t lanes = std::min(kMaxLanes, kVectorBytes / narrowest); lanes > 1; lanes /= 2) {
    if (form.axes[axis].extent % lanes != 0 || lanes * widths > kMaxBytesInFlight) continue;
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

std::vector<bool> VariesByLane(const KernelForm& form, Vector vector) {
  std::vector<bool> varies(form.nodes.size());
  for (size_t id = 0; id < varies.size() && vector.lanes > 1; ++id) {
    const Node& node = form.nodes[id];
    if (node.kind == Node::kReduce) {
      varies[id] = !form.axes[vector.axis].is_reduction;
    } else if (!IsBoundBetweenVectors(form, node, vector)) {
      varies[id] = node.index.FactorOf(vector.axis) != 0 ||
                   std::ranges::any_of(node.Dependencies(), [&](int of) { return varies[of]; });
    }
  }
  return varies;
}

int64_t CountVectors(const KernelForm& form, hlir::AxisSet axes, Vector vector) {
  return form.Extent(axes) / (axes & hlir::AxisBit(vector.axis) ? vector.lanes : 1);
}

}  // namespace frit::cuda
