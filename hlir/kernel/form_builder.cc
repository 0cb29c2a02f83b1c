#include "frit/hlir/kernel/form_builder.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <tuple>

namespace frit::hlir {
namespace {

auto Contents(const Node& node) {
  return std::tuple_cat(std::tuple(node.constant.bits()),
                        std::tie(node.kind, node.dtype, node.op, node.operands, node.index,
                                 node.buffer, node.predicate, node.limit, node.check));
}

int64_t FloorDiv(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

// The new number of each axis, or -1 for one that the next axis of its kind absorbs.
std::vector<int> MergeAxes(const KernelForm& form, const std::vector<const Affine*>& indices,
                           std::vector<Axis>& merged) {
  std::vector<int> numbers(form.axes.size(), -1);
  int64_t absorbed[2] = {1, 1};
  for (int outer = 0; outer < std::ssize(form.axes); ++outer) {
    const bool is_reduction = form.axes[outer].is_reduction;
    int inner = outer + 1;
    while (inner < std::ssize(form.axes) && form.axes[inner].is_reduction != is_reduction) ++inner;
    absorbed[is_reduction] *= form.axes[outer].extent;
    if (inner < std::ssize(form.axes) &&
        std::ranges::all_of(
            indices,
            [&](const Affine* index) {
              return index->FactorOf(outer) == index->FactorOf(inner) * form.axes[inner].extent;
            })) {
      continue;
    }
    numbers[outer] = static_cast<int>(merged.size());
    merged.push_back({std::exchange(absorbed[is_reduction], 1), is_reduction});
  }
  return numbers;
}

}  // namespace

Affine Position::Offset() const {
  Affine offset;
  for (size_t axis = 0; axis < shape.size(); ++axis) offset = offset * shape[axis] + digits[axis];
  return offset;
}

size_t FormBuilder::NodeContents::operator()(NodeId id) const {
  return absl::HashOf(Contents(form->nodes[id]));
}

bool FormBuilder::NodeContents::operator()(NodeId a, NodeId b) const {
  return Contents(form->nodes[a]) == Contents(form->nodes[b]);
}

FormBuilder::FormBuilder(std::vector<Axis> axes)
    : form_{.axes = std::move(axes)}, distinct_(64, NodeContents{&form_}, NodeContents{&form_}) {
  form_.nodes.reserve(32);
}

Position FormBuilder::PositionOver(AxisSet axes) const {
  Position position;
  for (int axis = 0; axis < std::ssize(form_.axes); ++axis) {
    if (!(axes & AxisBit(axis))) continue;
    position.shape.push_back(form_.axes[axis].extent);
    position.digits.push_back({.axes = {{axis, 1}}});
  }
  return position;
}

std::vector<Affine> FormBuilder::Digits(const Position& position, const Shape& shape) {
  std::vector<Affine> digits(shape.size());
  if (stopped_) return digits;
  // From the innermost axis out. `pending` counts up to `span`, and holds only the source digits
  // that this one needs, because a digit's range may be known from a predicate alone.
  Affine pending;
  int64_t span = 1;
  size_t source = position.shape.size();
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    while (span % shape[axis] != 0) {
      --source;
      if (position.shape[source] > 1) pending = pending + position.digits[source] * span;
      span *= position.shape[source];
    }
    span /= shape[axis];
    if (span == 1) {
      digits[axis] = std::exchange(pending, {});
    } else {
      std::tie(pending, digits[axis]) = Divide(pending, shape[axis]);
    }
  }
  return digits;
}

std::pair<Affine, Affine> FormBuilder::Divide(const Affine& dividend, int64_t divisor) {
  Affine quotient;
  Affine remainder{dividend.constant};
  for (const auto terms : {&Affine::axes, &Affine::nodes}) {
    for (const auto& [variable, factor] : dividend.*terms) {
      if (factor % divisor == 0) {
        (quotient.*terms).emplace_back(variable, factor / divisor);
      } else {
        (remainder.*terms).emplace_back(variable, factor);
      }
    }
  }
  const auto [least, greatest] = form_.Range(remainder);
  const int64_t carry = FloorDiv(least, divisor);
  if (carry == FloorDiv(greatest, divisor)) return {quotient + carry, remainder + -carry * divisor};

  for (const auto& [axis, factor] : remainder.axes) {
    const int64_t inner = divisor / std::abs(factor);
    const int64_t extent = form_.axes[axis].extent;
    if (!stopped_ && divisor % factor == 0 && extent > inner && extent % inner == 0) {
      wanted_split_ = {axis, inner};
    }
  }
  Stop();
  return {};
}

NodeId FormBuilder::Add(Node node) {
  const auto [id, is_new] = distinct_.insert(form_.Append(std::move(node)));
  if (!is_new) form_.nodes.pop_back();
  return *id;
}

NodeId FormBuilder::Constant(Scalar value, DType dtype) {
  return Add({.kind = Node::kConstant, .dtype = dtype, .constant = value.CastTo(dtype)});
}

NodeId FormBuilder::Index(const Affine& index) {
  const auto [least, greatest] = form_.Range(index);
  const bool is_narrow =
      std::abs(index.constant) + greatest - least < std::numeric_limits<int32_t>::max();
  return Add(
      {.kind = Node::kIndex, .dtype = is_narrow ? DType::kI32 : DType::kI64, .index = index});
}

NodeId FormBuilder::Apply(ScalarOp op, std::initializer_list<NodeId> operands) {
  const DType dtype = IsComparison(op) ? DType::kBool : form_.nodes[operands.end()[-1]].dtype;
  return Add({.kind = Node::kApply, .dtype = dtype, .op = op, .operands = operands});
}

NodeId FormBuilder::Cast(NodeId value, DType dtype) {
  const Node& node = form_.nodes[value];
  if (node.dtype == dtype) return value;
  // Undoes the widening of a half.
  if (node.op == ScalarOp::kCast && IsHalf(dtype) && form_.nodes[node.operands[0]].dtype == dtype) {
    return node.operands[0];
  }
  return Add({.kind = Node::kApply, .dtype = dtype, .op = ScalarOp::kCast, .operands = {value}});
}

std::optional<NodeId> FormBuilder::Within(NodeId predicate, const Affine& index, int64_t size) {
  const auto [least, greatest] = form_.Range(index);
  if (size == 0 || greatest < 0 || least >= size) return std::nullopt;
  const auto require = [&](ScalarOp comparison, int64_t bound) {
    const NodeId value = Index(index);
    const NodeId test = Apply(comparison, {value, Constant(bound, form_.nodes[value].dtype)});
    predicate = predicate == kNoNode ? test : Apply(ScalarOp::kAnd, {predicate, test});
  };
  if (least < 0) require(ScalarOp::kGreaterEqual, 0);
  if (greatest >= size) require(ScalarOp::kLess, size);
  return predicate;
}

KernelForm FormBuilder::Finish() && {
  std::vector<bool> is_used(form_.nodes.size());
  std::vector<const Affine*> indices;
  for (const Store& store : form_.stores) {
    is_used[store.value] = true;
    indices.push_back(&store.index);
  }
  for (size_t id = form_.nodes.size(); id-- > 0;) {
    if (!is_used[id]) continue;
    for (NodeId dependency : form_.nodes[id].Dependencies()) is_used[dependency] = true;
    if (!form_.nodes[id].index.axes.empty()) indices.push_back(&form_.nodes[id].index);
  }

  KernelForm result{.buffers = std::move(form_.buffers),
                    .num_reads = form_.num_reads,
                    .is_contraction = form_.is_contraction};
  const std::vector<int> new_axis = MergeAxes(form_, indices, result.axes);
  std::vector<NodeId> new_id(form_.nodes.size());
  const auto renumber = [&](Affine& index) {
    Affine renumbered{index.constant};
    for (const auto& [axis, factor] : index.axes) {
      if (new_axis[axis] >= 0) renumbered.axes.emplace_back(new_axis[axis], factor);
    }
    for (const auto& [id, factor] : index.nodes) renumbered.nodes.emplace_back(new_id[id], factor);
    index = std::move(renumbered);
  };
  result.nodes.reserve(form_.nodes.size());
  for (size_t id = 0; id < form_.nodes.size(); ++id) {
    if (!is_used[id]) continue;
    Node& node = form_.nodes[id];
    for (NodeId& operand : node.operands) operand = new_id[operand];
    if (node.predicate != kNoNode) node.predicate = new_id[node.predicate];
    renumber(node.index);
    new_id[id] = result.Append(std::move(node));
  }
  for (Store& store : form_.stores) {
    store.value = new_id[store.value];
    renumber(store.index);
  }
  result.stores = std::move(form_.stores);
  return result;
}

}  // namespace frit::hlir
