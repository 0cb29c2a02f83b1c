#include "frit/hlir/kernel/form_builder.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <tuple>

namespace frit::hlir {
namespace {

auto Contents(const GenericNode& node) {
  return std::tuple_cat(std::tuple(node.constant.bits(), node.limit.hint()),
                        std::tie(node.kind, node.dtype, node.op, node.operands, node.index,
                                 node.buffer, node.predicate, node.check));
}

// The new number of each axis, or -1 for one that the next axis of its kind absorbs.
std::vector<int> MergeAxes(const GenericForm& form,
                           const std::vector<const GenericAffine*>& indices,
                           std::vector<GenericAxis>& merged) {
  std::vector<int> numbers(form.axes.size(), -1);
  Size absorbed[2] = {1, 1};
  for (int outer = 0; outer < std::ssize(form.axes); ++outer) {
    const bool is_reduction = form.axes[outer].is_reduction;
    int inner = outer + 1;
    while (inner < std::ssize(form.axes) && form.axes[inner].is_reduction != is_reduction) ++inner;
    absorbed[is_reduction] *= form.axes[outer].extent;
    if (inner < std::ssize(form.axes) &&
        std::ranges::all_of(
            indices,
            [&](const GenericAffine* index) {
              return Same(index->FactorOf(outer), index->FactorOf(inner) * form.axes[inner].extent);
            })) {
      continue;
    }
    numbers[outer] = static_cast<int>(merged.size());
    merged.push_back({std::exchange(absorbed[is_reduction], 1), is_reduction});
  }
  return numbers;
}

}  // namespace

GenericAffine Position::Offset() const {
  GenericAffine offset;
  for (size_t axis = 0; axis < shape.size(); ++axis) offset = offset * shape[axis] + digits[axis];
  return offset;
}

size_t FormBuilder::NodeContents::operator()(NodeId id) const {
  return absl::HashOf(Contents(form->nodes[id]));
}

bool FormBuilder::NodeContents::operator()(NodeId a, NodeId b) const {
  return Contents(form->nodes[a]) == Contents(form->nodes[b]) &&
         Same(form->nodes[a].limit, form->nodes[b].limit);
}

FormBuilder::FormBuilder(std::vector<GenericAxis> axes)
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

std::vector<GenericAffine> FormBuilder::Digits(const Position& position, const Sizes& shape) {
  std::vector<GenericAffine> digits(shape.size());
  if (stopped_) return digits;
  // From the innermost axis out. `pending` counts up to `span`, and holds only the source digits
  // that this one needs, because a digit's range may be known from a predicate alone.
  GenericAffine pending;
  Size span = 1;
  size_t source = position.shape.size();
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (Same(shape[axis], 1)) continue;
    std::optional<Size> left = ExactQuotient(span, shape[axis]);
    for (; !left && source > 0; left = ExactQuotient(span, shape[axis])) {
      --source;
      if (!Same(position.shape[source], 1)) pending = pending + position.digits[source] * span;
      span *= position.shape[source];
    }
    if (!left) {
      Stop();
      break;
    }
    span = *left;
    if (Same(span, 1)) {
      digits[axis] = std::exchange(pending, {});
    } else {
      std::tie(pending, digits[axis]) = Divide(pending, shape[axis]);
    }
  }
  return digits;
}

std::pair<GenericAffine, GenericAffine> FormBuilder::Divide(const GenericAffine& dividend,
                                                            const Size& divisor) {
  GenericAffine quotient;
  GenericAffine remainder{dividend.constant};
  for (const auto terms : {&GenericAffine::axes, &GenericAffine::nodes}) {
    for (const auto& [variable, factor] : dividend.*terms) {
      if (const std::optional<Size> multiple = ExactQuotient(factor, divisor)) {
        (quotient.*terms).emplace_back(variable, *multiple);
      } else {
        (remainder.*terms).emplace_back(variable, factor);
      }
    }
  }
  const auto [least, greatest] = form_.Range(remainder);
  // A guess, which is then checked. Dividing by a size of unknown sign would record a guard.
  const Size carry =
      divisor.is_static()
          ? least / divisor
          : ExactQuotient(least, divisor).value_or(Size(least.hint()) / divisor.hint());
  if (KnownAtMost(carry * divisor, least) && KnownAtMost(greatest + 1, (carry + 1) * divisor)) {
    return {quotient + carry, remainder + -carry * divisor};
  }

  for (const auto& [axis, factor] : remainder.axes) {
    const std::optional<Size> inner = ExactQuotient(divisor, factor.hint() < 0 ? -factor : factor);
    const Size& extent = form_.axes[axis].extent;
    if (!stopped_ && inner && !Same(extent, *inner) && ExactQuotient(extent, *inner)) {
      wanted_split_ = {axis, *inner};
    }
  }
  Stop();
  return {};
}

NodeId FormBuilder::Add(GenericNode node) {
  const auto [id, is_new] = distinct_.insert(form_.Append(std::move(node)));
  if (!is_new) form_.nodes.pop_back();
  return *id;
}

NodeId FormBuilder::Constant(Scalar value, DType dtype) {
  return Add({.kind = GenericNode::kConstant, .dtype = dtype, .constant = value.CastTo(dtype)});
}

DType FormBuilder::IndexType(const GenericAffine& index) const {
  const auto [least, greatest] = form_.Range(index);
  const Size span = Max(index.constant, -index.constant) + greatest - least;
  return span.most() < std::numeric_limits<int32_t>::max() ? DType::kI32 : DType::kI64;
}

NodeId FormBuilder::Index(const GenericAffine& index, DType dtype) {
  return Add({.kind = GenericNode::kIndex, .dtype = dtype, .index = index});
}

NodeId FormBuilder::Index(const GenericAffine& index) { return Index(index, IndexType(index)); }

NodeId FormBuilder::Apply(ScalarOp op, std::initializer_list<NodeId> operands) {
  const DType dtype = IsComparison(op) ? DType::kBool : form_.nodes[operands.end()[-1]].dtype;
  return Add({.kind = GenericNode::kApply, .dtype = dtype, .op = op, .operands = operands});
}

NodeId FormBuilder::Cast(NodeId value, DType dtype) {
  const GenericNode& node = form_.nodes[value];
  if (node.dtype == dtype) return value;
  // Undoes the widening of a half.
  if (node.op == ScalarOp::kCast && IsHalf(dtype) && form_.nodes[node.operands[0]].dtype == dtype) {
    return node.operands[0];
  }
  return Add(
      {.kind = GenericNode::kApply, .dtype = dtype, .op = ScalarOp::kCast, .operands = {value}});
}

std::optional<NodeId> FormBuilder::Within(NodeId predicate, const GenericAffine& index,
                                          const Size& size) {
  const auto [least, greatest] = form_.Range(index);
  if (Same(size, 0) || KnownAtMost(greatest, -1) || KnownAtMost(size, least)) return std::nullopt;
  const auto require = [&](ScalarOp comparison, const Size& bound) {
    const DType dtype = std::max(IndexType(index), IndexType({bound}));
    const NodeId value = Index(index, dtype);
    const NodeId limit = bound.is_static() ? Constant(bound.hint(), dtype) : Index({bound}, dtype);
    const NodeId test = Apply(comparison, {value, limit});
    predicate = predicate == kNoNode ? test : Apply(ScalarOp::kAnd, {predicate, test});
  };
  if (!KnownAtMost(0, least)) require(ScalarOp::kGreaterEqual, 0);
  if (!KnownAtMost(greatest + 1, size)) require(ScalarOp::kLess, size);
  return predicate;
}

GenericForm FormBuilder::Finish() && {
  std::vector<bool> is_used(form_.nodes.size());
  std::vector<const GenericAffine*> indices;
  for (const GenericStore& store : form_.stores) {
    is_used[store.value] = true;
    indices.push_back(&store.index);
  }
  for (size_t id = form_.nodes.size(); id-- > 0;) {
    if (!is_used[id]) continue;
    for (NodeId dependency : form_.nodes[id].Dependencies()) is_used[dependency] = true;
    if (!form_.nodes[id].index.axes.empty()) indices.push_back(&form_.nodes[id].index);
  }

  GenericForm result{.buffers = std::move(form_.buffers),
                     .num_reads = form_.num_reads,
                     .is_contraction = form_.is_contraction};
  const std::vector<int> new_axis = MergeAxes(form_, indices, result.axes);
  std::vector<NodeId> new_id(form_.nodes.size());
  const auto renumber = [&](GenericAffine& index) {
    GenericAffine renumbered{index.constant};
    for (const auto& [axis, factor] : index.axes) {
      if (new_axis[axis] >= 0) renumbered.axes.emplace_back(new_axis[axis], factor);
    }
    for (const auto& [id, factor] : index.nodes) renumbered.nodes.emplace_back(new_id[id], factor);
    index = std::move(renumbered);
  };
  result.nodes.reserve(form_.nodes.size());
  for (size_t id = 0; id < form_.nodes.size(); ++id) {
    if (!is_used[id]) continue;
    GenericNode& node = form_.nodes[id];
    for (NodeId& operand : node.operands) operand = new_id[operand];
    if (node.predicate != kNoNode) node.predicate = new_id[node.predicate];
    renumber(node.index);
    new_id[id] = result.Append(std::move(node));
  }
  for (GenericStore& store : form_.stores) {
    store.value = new_id[store.value];
    renumber(store.index);
  }
  result.stores = std::move(form_.stores);
  return result;
}

}  // namespace frit::hlir
