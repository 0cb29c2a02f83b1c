#include "frit/hlir/kernel/form.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "frit/hlir/kernel/generic_form.h"

namespace frit::hlir {
namespace {

template <typename Terms>
Terms Sum(Terms sum, const Terms& addend) {
  for (const auto& [variable, factor] : addend) {
    const auto term = std::ranges::lower_bound(sum, variable, {}, &Terms::value_type::first);
    if (term == sum.end() || term->first != variable) {
      sum.insert(term, {variable, factor});
    } else if (Same(term->second += factor, 0)) {
      sum.erase(term);
    }
  }
  return sum;
}

template <typename Number>
std::string ToString(const AffineOver<Number>& affine) {
  std::string text = absl::StrCat(affine.constant);
  for (const auto& [axis, factor] : affine.axes) absl::StrAppend(&text, " + ", factor, "*i", axis);
  for (const auto& [node, factor] : affine.nodes) absl::StrAppend(&text, " + ", factor, "*%", node);
  return text;
}

template <typename Number>
std::string ToString(const NodeOver<Number>& node) {
  using Node = NodeOver<Number>;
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

template <typename Node>
int Cost(const Node& node) {
  if (node.kind == Node::kConstant) return 0;
  if (node.kind != Node::kApply) return 1;
  if (node.op == ScalarOp::kDivide || node.op == ScalarOp::kSqrt) return 6;
  const bool is_transcendental = (node.op >= ScalarOp::kExp && node.op <= ScalarOp::kAtanh) ||
                                 (node.op >= ScalarOp::kMod && node.op <= ScalarOp::kAtan2);
  return is_transcendental ? 20 : 1;
}

template <typename Form>
std::string Text(const Form& form) {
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
  for (const auto& store : form.stores) {
    absl::StrAppend(&text, store.buffer < 0 ? "check" : "b", std::max(store.buffer, store.check),
                    "[", ToString(store.index), "] = %", store.value, "\n");
  }
  return text;
}

template <typename Form>
Sizes SpansOf(const Form& form) {
  Sizes spans = {form.Extent(form.parallel_axes()), form.Extent(form.reduction_axes())};
  const auto add = [&](const auto& index) {
    if (index.axes.empty() && index.nodes.empty() && Same(index.constant, 0)) return;
    const auto [least, greatest] = form.Range(index);
    spans.push_back(Max(Size(index.constant), -index.constant) + greatest - least);
  };
  for (const auto& node : form.nodes) add(node.index);
  for (const auto& store : form.stores) add(store.index);
  return spans;
}

}  // namespace

template <typename Number>
Number AffineOver<Number>::FactorOf(int axis) const {
  for (const auto& [variable, factor] : axes) {
    if (variable == axis) return factor;
  }
  return 0;
}

template <typename Number>
AffineOver<Number> AffineOver<Number>::operator+(const AffineOver& other) const {
  return {constant + other.constant, Sum(axes, other.axes), Sum(nodes, other.nodes)};
}

template <typename Number>
AffineOver<Number> AffineOver<Number>::operator+(Number addend) const {
  return {constant + addend, axes, nodes};
}

template <typename Number>
AffineOver<Number> AffineOver<Number>::operator*(Number factor) const {
  if (Same(factor, 0)) return {};
  AffineOver product{constant * factor, axes, nodes};
  for (auto& term : product.axes) term.second *= factor;
  for (auto& term : product.nodes) term.second *= factor;
  return product;
}

template <typename Number>
bool AffineOver<Number>::operator==(const AffineOver& other) const {
  const auto same = [](const auto& a, const auto& b) {
    return a.first == b.first && Same(a.second, b.second);
  };
  return Same(constant, other.constant) && std::ranges::equal(axes, other.axes, same) &&
         std::ranges::equal(nodes, other.nodes, same);
}

template <typename Number>
absl::InlinedVector<NodeId, 4> NodeOver<Number>::Dependencies() const {
  absl::InlinedVector<NodeId, 4> all(operands.begin(), operands.end());
  if (predicate != kNoNode) all.push_back(predicate);
  for (const auto& term : index.nodes) all.push_back(term.first);
  return all;
}

template <typename Number>
AxisSet FormOver<Number>::reduction_axes() const {
  AxisSet set = 0;
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    if (axes[axis].is_reduction) set |= AxisBit(axis);
  }
  return set;
}

template <typename Number>
AxisSet FormOver<Number>::parallel_axes() const {
  return (AxisBit(static_cast<int>(axes.size())) - 1) & ~reduction_axes();
}

template <typename Number>
Number FormOver<Number>::Extent(AxisSet set) const {
  Number extent = 1;
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    if (set & AxisBit(axis)) extent *= axes[axis].extent;
  }
  return extent;
}

template <typename Number>
AxisSet FormOver<Number>::VariesAlong(const Affine& index) const {
  AxisSet set = 0;
  for (const auto& term : index.axes) set |= AxisBit(term.first);
  for (const auto& term : index.nodes) set |= nodes[term.first].varies_along;
  return set;
}

template <typename Number>
bool FormOver<Number>::IsFull(const Store& store) const {
  return (VariesAlong(store.index) & reduction_axes()) != 0;
}

template <typename Number>
std::pair<Number, Number> FormOver<Number>::Range(const Affine& index) const {
  std::pair range(index.constant, index.constant);
  const auto widen = [&](const Number& factor, const Number& extent) {
    const Number reach = factor * (extent - 1);
    if (Size(factor).least() >= 0) {
      range.second += reach;
    } else if (Size(factor).most() <= 0) {
      range.first += reach;
    } else if constexpr (std::is_same_v<Number, Size>) {
      range = {range.first + Min(reach, 0), range.second + Max(reach, 0)};
    }
  };
  for (const auto& [axis, factor] : index.axes) widen(factor, axes[axis].extent);
  for (const auto& [node, factor] : index.nodes) widen(factor, nodes[node].limit);
  return range;
}

template <typename Number>
bool FormOver<Number>::Needs64BitIndices() const {
  return std::ranges::any_of(SpansOf(*this), [](const Size& span) {
    return span.most() > std::numeric_limits<int32_t>::max();
  });
}

template <typename Number>
NodeId FormOver<Number>::Append(Node node) {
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

template struct AffineOver<int64_t>;
template struct NodeOver<int64_t>;
template struct FormOver<int64_t>;
template struct AffineOver<Size>;
template struct NodeOver<Size>;
template struct FormOver<Size>;

int CostOf(const Node& node) { return Cost(node); }
int CostOf(const GenericNode& node) { return Cost(node); }
std::string ToString(const KernelForm& form) { return Text(form); }
std::string ToString(const GenericForm& form) { return Text(form); }
Sizes IndexSpansOf(const GenericForm& form) { return SpansOf(form); }

}  // namespace frit::hlir
