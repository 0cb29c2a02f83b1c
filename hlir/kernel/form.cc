#include "frit/hlir/kernel/form.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace frit::hlir {
namespace {

Affine::Terms Sum(Affine::Terms sum, const Affine::Terms& addend) {
  for (const auto& [variable, factor] : addend) {
    const auto term = std::ranges::lower_bound(sum, variable, {}, &std::pair<int, int64_t>::first);
    if (term == sum.end() || term->first != variable) {
      sum.insert(term, {variable, factor});
    } else if ((term->second += factor) == 0) {
      sum.erase(term);
    }
  }
  return sum;
}

std::string ToString(const Affine& affine) {
  std::string text = absl::StrCat(affine.constant);
  for (const auto& [axis, factor] : affine.axes) absl::StrAppend(&text, " + ", factor, "*i", axis);
  for (const auto& [node, factor] : affine.nodes) absl::StrAppend(&text, " + ", factor, "*%", node);
  return text;
}

std::string ToString(const Node& node) {
  const std::string operands = absl::StrCat("(%", absl::StrJoin(node.operands, ", %"), ")");
  const std::string guard = node.predicate == kNoNode ? "" : absl::StrCat(" if %", node.predicate);
  switch (node.kind) {
    case Node::kConstant:
      return absl::StrCat(node.constant.AsDouble(), " (0x", absl::Hex(node.constant.bits()), ")");
    case Node::kIndex:
      return ToString(node.index);
    case Node::kLoad:
      return absl::StrCat("b", node.buffer, "[", ToString(node.index), "]", guard);
    case Node::kApply:
      return absl::StrCat("op", static_cast<int>(node.op), operands);
    case Node::kReduce:
      return absl::StrCat("reduce op", static_cast<int>(node.op), operands);
    case Node::kCheckedIndex:
      return absl::StrCat("check", node.check, operands, " < ", node.limit, guard);
    case Node::kRandomCounter:
      break;
  }
  return "random counter";
}

}  // namespace

int64_t Affine::FactorOf(int axis) const {
  for (const auto& [variable, factor] : axes) {
    if (variable == axis) return factor;
  }
  return 0;
}

Affine Affine::operator+(const Affine& other) const {
  return {constant + other.constant, Sum(axes, other.axes), Sum(nodes, other.nodes)};
}

Affine Affine::operator+(int64_t addend) const { return {constant + addend, axes, nodes}; }

Affine Affine::operator*(int64_t factor) const {
  if (factor == 0) return {};
  Affine product{constant * factor, axes, nodes};
  for (auto& term : product.axes) term.second *= factor;
  for (auto& term : product.nodes) term.second *= factor;
  return product;
}

absl::InlinedVector<NodeId, 4> Node::Dependencies() const {
  absl::InlinedVector<NodeId, 4> all(operands.begin(), operands.end());
  if (predicate != kNoNode) all.push_back(predicate);
  for (const auto& term : index.nodes) all.push_back(term.first);
  return all;
}

AxisSet KernelForm::reduction_axes() const {
  AxisSet set = 0;
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    if (axes[axis].is_reduction) set |= AxisBit(axis);
  }
  return set;
}

AxisSet KernelForm::parallel_axes() const {
  return (AxisBit(static_cast<int>(axes.size())) - 1) & ~reduction_axes();
}

int64_t KernelForm::Extent(AxisSet set) const {
  int64_t extent = 1;
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    if (set & AxisBit(axis)) extent *= axes[axis].extent;
  }
  return extent;
}

AxisSet KernelForm::VariesAlong(const Affine& index) const {
  AxisSet set = 0;
  for (const auto& term : index.axes) set |= AxisBit(term.first);
  for (const auto& term : index.nodes) set |= nodes[term.first].varies_along;
  return set;
}

bool KernelForm::IsFull(const Store& store) const {
  return (VariesAlong(store.index) & reduction_axes()) != 0;
}

std::pair<int64_t, int64_t> KernelForm::Range(const Affine& index) const {
  std::pair range(index.constant, index.constant);
  const auto widen = [&](int64_t factor, int64_t extent) {
    (factor < 0 ? range.first : range.second) += factor * (extent - 1);
  };
  for (const auto& [axis, factor] : index.axes) widen(factor, axes[axis].extent);
  for (const auto& [node, factor] : index.nodes) widen(factor, nodes[node].limit);
  return range;
}

bool KernelForm::Needs64BitIndices() const {
  constexpr int64_t kLimit = std::numeric_limits<int32_t>::max();
  const auto is_wide = [&](const auto& access) {
    const auto [least, greatest] = Range(access.index);
    return std::abs(access.index.constant) + greatest - least > kLimit;
  };
  return Extent(parallel_axes()) > kLimit || Extent(reduction_axes()) > kLimit ||
         std::ranges::any_of(nodes, is_wide) || std::ranges::any_of(stores, is_wide);
}

NodeId KernelForm::Append(Node node) {
  node.varies_along = VariesAlong(node.index);
  node.depth = 0;
  for (NodeId dependency : node.Dependencies()) {
    node.varies_along |= nodes[dependency].varies_along;
    node.depth = std::max(node.depth, nodes[dependency].depth);
  }
  if (node.kind == Node::kReduce) {
    node.varies_along = parallel_axes();
    ++node.depth;
  }
  nodes.push_back(std::move(node));
  return static_cast<NodeId>(nodes.size()) - 1;
}

int CostOf(const Node& node) {
  if (node.kind == Node::kConstant) return 0;
  if (node.kind != Node::kApply) return 1;
  if (node.op == ScalarOp::kDivide || node.op == ScalarOp::kSqrt) return 6;
  const bool is_transcendental = (node.op >= ScalarOp::kExp && node.op <= ScalarOp::kAtanh) ||
                                 (node.op >= ScalarOp::kMod && node.op <= ScalarOp::kAtan2);
  return is_transcendental ? 20 : 1;
}

std::string ToString(const KernelForm& form) {
  std::string text = form.is_contraction ? "contraction\n" : "";
  for (size_t axis = 0; axis < form.axes.size(); ++axis) {
    absl::StrAppend(&text, form.axes[axis].is_reduction ? "reduce" : "for", " i", axis, " < ",
                    form.axes[axis].extent, "\n");
  }
  for (int buffer = 0; buffer < std::ssize(form.buffers); ++buffer) {
    absl::StrAppend(&text, buffer < form.num_reads ? "read b" : "write b", buffer, ": ",
                    form.buffers[buffer].dtype, "[", form.buffers[buffer].num_elements(), "]\n");
  }
  for (size_t id = 0; id < form.nodes.size(); ++id) {
    absl::StrAppend(&text, "%", id, ": ", form.nodes[id].dtype, " = ", ToString(form.nodes[id]),
                    "\n");
  }
  for (const Store& store : form.stores) {
    absl::StrAppend(&text, store.buffer < 0 ? "check" : "b", std::max(store.buffer, store.check),
                    "[", ToString(store.index), "] = %", store.value, "\n");
  }
  return text;
}

}  // namespace frit::hlir
