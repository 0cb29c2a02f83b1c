#include "frit/hlir/kernel/expression_lowering.h"

#include <algorithm>

#include "frit/ir/error.h"
#include "frit/ir/primitives/views.h"
#include "frit/ir/tensor/random.h"

namespace frit::hlir {
namespace {

using Digits = std::vector<GenericAffine>;

DType ComputedAs(DType dtype) { return IsHalf(dtype) ? DType::kF32 : dtype; }

bool HasOneElement(Value value) {
  return std::ranges::all_of(value.sizes(), [](const Size& size) { return Same(size, 1); });
}

// The trailing digits, for a shape that was broadcast.
Position Unbroadcast(const Digits& digits, const Sizes& shape) {
  Position position{shape, Digits(digits.end() - std::ssize(shape), digits.end())};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (Same(shape[axis], 1)) position.digits[axis] = {};
  }
  return position;
}

}  // namespace

ExpressionLowering::ExpressionLowering(const Group& group, FormBuilder& builder)
    : builder_(builder),
      // Each shifted read of a value computes it anew, which a chain of them makes exponential.
      elements_left_(3 * std::ssize(group.ops) + 8 * std::ssize(group.inputs) + 8) {
  for (Value input : group.inputs) buffers_.emplace(input, static_cast<int>(buffers_.size()));
  elements_.reserve(group.ops.size() + group.inputs.size());
}

int ExpressionLowering::Check(const Op& op, std::string_view problem) {
  const std::string message = absl::StrCat(op.Describe(), ": ", problem);
  const auto number = std::ranges::find(checks_, message) - checks_.begin();
  if (number == std::ssize(checks_)) checks_.push_back(message);
  return static_cast<int>(number);
}

NodeId ExpressionLowering::Element(Value value, const Position& position, NodeId predicate) {
  if (builder_.stopped() || value.is_empty()) return Constant(0, value.dtype());
  if (const std::optional<Scalar> fill = FillValueOf(value)) return Constant(*fill, value.dtype());
  const GenericAffine offset = HasOneElement(value) ? GenericAffine() : position.Offset();
  if (HasOneElement(value) && buffers_.contains(value)) predicate = kNoNode;
  const std::tuple key(value, offset, predicate);
  if (const auto known = elements_.find(key); known != elements_.end()) return known->second;
  if (--elements_left_ < 0) builder_.Stop();

  const auto buffer = buffers_.find(value);
  const NodeId node = buffer == buffers_.end() ? Compute(*value.producer(), position, predicate)
                                               : builder_.Add({.kind = GenericNode::kLoad,
                                                               .dtype = value.dtype(),
                                                               .index = offset,
                                                               .buffer = buffer->second,
                                                               .predicate = predicate});
  return elements_[key] = builder_.Cast(node, ComputedAs(value.dtype()));
}

NodeId ExpressionLowering::Compute(const Op& op, const Position& position, NodeId predicate) {
  const FusionKind kind = op.fusion_kind();
  if (op.Is(kReshape) || op.Is(kIdentity)) return Element(op.operand(0), position, predicate);
  if (op.Has(kElementwise) && kind == FusionKind::kElementwise) {
    return Elementwise(op, position, predicate);
  }
  if (op.Is(kBroadcastTo) || op.Is(kTranspose) || op.Is(kSlice) || op.Is(kPad)) {
    return View(op, position, predicate);
  }
  if (kind == FusionKind::kReduction || kind == FusionKind::kContraction) {
    return Reduction(op, position, predicate);
  }
  if (op.Is(kArange)) return builder_.Cast(builder_.Index(position.Offset()), DType::kI64);
  if (op.Is(kSizeValue)) return builder_.Cast(builder_.Index({SizeOf(op)}), DType::kI64);
  if (op.Is(kConcat)) return Concat(op, position, predicate);
  if (op.Is(kGather)) return Gather(op, position, predicate);
  if (op.Is(kUniformRandom)) return Random(op, position);
  builder_.Stop();
  return Constant(0, op.result().dtype());
}

NodeId ExpressionLowering::Elementwise(const Op& op, const Position& position, NodeId predicate) {
  const Value result = op.result();
  GenericNode node{.kind = GenericNode::kApply, .op = op.def().scalar_op};
  for (int index = 0; index < op.num_operands(); ++index) {
    const Value operand = op.operand(index);
    node.operands.push_back(
        Same(operand.sizes(), result.sizes()) || Same(operand.numel(), result.numel())
            ? Element(operand, position, predicate)
            : Element(operand,
                      Unbroadcast(builder_.Digits(position, result.sizes()), operand.sizes()),
                      predicate));
  }
  if (node.op == ScalarOp::kNone) builder_.Stop();
  node.dtype = ComputedAs(result.dtype());
  return Rounded(
      node.op == ScalarOp::kCast ? builder_.Cast(node.operands[0], node.dtype) : builder_.Add(node),
      result.dtype());
}

NodeId ExpressionLowering::View(const Op& op, const Position& position, NodeId predicate) {
  const Value x = op.operand(0);
  if (HasOneElement(x) && !op.Is(kPad)) return Element(x, {}, predicate);
  const Digits digits = builder_.Digits(position, op.result().sizes());
  if (op.Is(kBroadcastTo)) return Element(x, Unbroadcast(digits, x.sizes()), predicate);
  const Sizes offsets = op.Is(kTranspose) ? Sizes() : OffsetsOf(op);
  Digits source(digits.size());
  for (size_t axis = 0; axis < digits.size(); ++axis) {
    if (op.Is(kTranspose)) source[AxesOf(op)[axis]] = digits[axis];
    if (op.Is(kPad)) source[axis] = digits[axis] + -offsets[axis];
    if (op.Is(kSlice)) {
      source[axis] = digits[axis] * StepsOf(op)[axis] + offsets[axis];
    }
  }
  if (!op.Is(kPad)) return Element(x, {x.sizes(), source}, predicate);
  return ElementOr(x, source, Iota(x.rank()), predicate, Constant(FillerOf(op), x.dtype()));
}

NodeId ExpressionLowering::Concat(const Op& op, const Position& position, NodeId predicate) {
  const int64_t axis = AxisOf(op);
  Digits digits = builder_.Digits(position, op.result().sizes());
  NodeId result = Constant(0, op.result().dtype());
  for (Value piece : op.operands()) {
    result = ElementOr(piece, digits, {axis}, predicate, result);
    digits[axis].constant -= piece.dim(axis);
  }
  return result;
}

NodeId ExpressionLowering::ElementOr(Value value, Digits digits, const Ints& axes, NodeId predicate,
                                     NodeId outside) {
  NodeId inside = predicate;
  for (int64_t axis : axes) {
    const std::optional<NodeId> within = builder_.Within(inside, digits[axis], value.dim(axis));
    if (!within) return outside;
    inside = *within;
  }
  const NodeId element = Element(value, {value.sizes(), std::move(digits)}, inside);
  const std::vector<GenericNode>& nodes = builder_.form().nodes;
  const bool is_zero_outside =
      nodes[element].kind == GenericNode::kLoad && nodes[element].predicate == inside &&
      nodes[outside].kind == GenericNode::kConstant && nodes[outside].constant.bits() == 0;
  if (inside == predicate || is_zero_outside) return element;
  return builder_.Apply(ScalarOp::kSelect, {inside, element, outside});
}

NodeId ExpressionLowering::Gather(const Op& op, const Position& position, NodeId predicate) {
  const Value x = op.operand(0);
  const Ints& axes = AxesOf(op);
  const Values& indices = IndicesOf(op);
  const Digits digits = builder_.Digits(position, op.result().sizes());
  auto other_digit = digits.begin() + indices[0].rank();
  const Position in_indices{indices[0].sizes(), Digits(digits.begin(), other_digit)};

  Position source{x.sizes(), Digits(x.rank())};
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (!Contains(axes, axis)) source.digits[axis] = *other_digit++;
  }
  // A check that no address needs must still be made, so the result then depends on it.
  std::vector<NodeId> checked;
  for (size_t k = 0; k < axes.size(); ++k) {
    const Size size = x.dim(axes[k]);
    const NodeId index = Element(indices[k], in_indices, predicate);
    const GenericForm& form = builder_.form();
    const GenericNode& node = form.nodes[index];
    const GenericNode& narrow = node.op == ScalarOp::kCast ? form.nodes[node.operands[0]] : node;
    const auto [least, greatest] = form.Range(narrow.index);
    if (narrow.kind == GenericNode::kIndex && KnownAtMost(0, least) &&
        KnownAtMost(greatest + 1, size)) {
      source.digits[axes[k]] = narrow.index;
      continue;
    }
    checked.push_back(builder_.Add(
        {.kind = GenericNode::kCheckedIndex,
         .dtype = DType::kI64,
         .operands = {index},
         .predicate = predicate,
         .limit = size,
         .check = Check(op, absl::StrCat("an index is out of range for an axis of size ", size))}));
    source.digits[axes[k]] = {.nodes = {{checked.back(), 1}}};
  }
  NodeId result = Element(x, source, predicate);
  for (NodeId index : checked) {
    if (std::ranges::count(builder_.form().nodes[result].Dependencies(), index) > 0) continue;
    const NodeId always = builder_.Apply(ScalarOp::kEqual, {index, index});
    result = builder_.Apply(ScalarOp::kSelect, {always, result, result});
  }
  return result;
}

NodeId ExpressionLowering::Random(const Op& op, const Position& position) {
  const auto word = [&](uint64_t bits) {
    return Constant(static_cast<int64_t>(bits), DType::kI64);
  };
  const auto apply = [&](ScalarOp scalar_op, NodeId a, NodeId b) {
    return builder_.Apply(scalar_op, {a, b});
  };
  const auto shift = [&](NodeId bits, int amount) {
    return apply(ScalarOp::kAnd, apply(ScalarOp::kShiftRight, bits, word(amount)),
                 word(~uint64_t{0} >> amount));
  };
  const NodeId counter = builder_.Add({.kind = GenericNode::kRandomCounter, .dtype = DType::kI64});
  const NodeId key = apply(ScalarOp::kXor, counter, word(MixBits(StreamOf(op))));
  const NodeId offset = builder_.Cast(builder_.Index(position.Offset()), DType::kI64);
  NodeId bits =
      apply(ScalarOp::kAdd, key, apply(ScalarOp::kMultiply, offset, word(kRandomIncrement)));
  for (int round = 0; round < 2; ++round) {
    bits = apply(ScalarOp::kXor, bits, shift(bits, round == 0 ? 30 : 27));
    bits = apply(ScalarOp::kMultiply, bits, word(kRandomMultipliers[round]));
  }
  // The last step of MixBits leaves the top 24 bits alone.
  const NodeId top = builder_.Cast(builder_.Cast(shift(bits, 40), DType::kI32), DType::kF32);
  return apply(ScalarOp::kMultiply, top, Constant(0x1p-24, DType::kF32));
}

NodeId ExpressionLowering::Reduction(const Op& op, const Position& position, NodeId predicate) {
  const DType dtype = op.result().dtype();
  const ScalarOp combine = CombinerOf(op);
  const Size extent = ReductionSize(op);
  const bool has_axes = NeedsAnAxis(extent);
  const GenericForm& form = builder_.form();
  // Anywhere but once in each row, the whole reduction would be done again for each use.
  if (has_axes && (!Same(extent, form.Extent(form.reduction_axes())) || predicate != kNoNode ||
                   form.VariesAlong(position.Offset()) != form.parallel_axes() ||
                   !KnownAtMost(form.Extent(form.parallel_axes()), op.result().numel()))) {
    builder_.Stop();
  }
  if (op.fusion_kind() == FusionKind::kContraction && predicate != kNoNode) builder_.Stop();

  NodeId result = Constant(ReductionIdentity(combine, dtype), dtype);
  if (extent.hint() > 0 && !builder_.stopped()) {
    const Position step = builder_.PositionOver(has_axes ? form.reduction_axes() : 0);
    const Position operand_position = HasOneElement(op.result()) ? Position() : position;
    const NodeId term = op.Is(kMatmul) ? MatmulTerm(op, operand_position, step)
                        : op.fusion_kind() == FusionKind::kContraction
                            ? WindowTerm(op, operand_position, step)
                        : !has_axes ? Element(op.operand(0), position, predicate)
                                    : ReduceTerm(op, operand_position, step);
    result = !has_axes ? builder_.Apply(combine, {result, term})
                       : builder_.Add({.kind = GenericNode::kReduce,
                                       .dtype = ComputedAs(dtype),
                                       .op = combine,
                                       .operands = {term}});
  }
  if (op.Is(kMatmul) && MatmulOf(op).alpha != 1) {
    const NodeId alpha = Constant(MatmulOf(op).alpha, ComputedAs(dtype));
    result = builder_.Apply(ScalarOp::kMultiply, {result, alpha});
  }
  return Rounded(result, dtype);
}

NodeId ExpressionLowering::ReduceTerm(const Op& op, const Position& position,
                                      const Position& step) {
  // Neighbouring axes of one kind count as one, so that they need no digits of their own.
  const Value x = op.operand(0);
  Position source;
  std::vector<bool> is_reduced;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (Same(x.dim(axis), 1)) continue;
    const bool reduced = Contains(AxesOf(op), axis);
    if (is_reduced.empty() || is_reduced.back() != reduced) {
      is_reduced.push_back(reduced);
      source.shape.push_back(1);
    }
    source.shape.back() *= x.dim(axis);
  }
  source.digits.resize(source.shape.size());
  for (const bool reduced : {false, true}) {
    Ints runs = Iota(std::ssize(is_reduced));
    std::erase_if(runs, [&](int64_t run) { return is_reduced[run] != reduced; });
    const Digits digits = builder_.Digits(reduced ? step : position, Permute(source.shape, runs));
    for (size_t k = 0; k < runs.size(); ++k) source.digits[runs[k]] = digits[k];
  }
  return Element(x, source);
}

NodeId ExpressionLowering::MatmulTerm(const Op& op, const Position& position,
                                      const Position& step) {
  const Digits result = builder_.Digits(position, op.result().sizes());
  const auto factor = [&](int index, std::string_view transpose) {
    Digits digits = result;
    digits.end()[index == 0 ? -1 : -2] = step.Offset();
    if (op[transpose].boolean()) std::swap(digits.end()[-1], digits.end()[-2]);
    return Element(op.operand(index), Unbroadcast(digits, op.operand(index).sizes()));
  };
  return builder_.Apply(ScalarOp::kMultiply, {factor(0, "transpose_x"), factor(1, "transpose_y")});
}

NodeId ExpressionLowering::WindowTerm(const Op& op, const Position& position,
                                      const Position& step) {
  const Value x = op.operand(0);
  const Window window = WindowOf(op);
  const bool is_conv = op.Is(kConv2d);
  const int64_t channel = window.channels_last ? 3 : 1;
  const int64_t height = window.channels_last ? 1 : 2;
  const Size group_inputs = is_conv ? op.operand(1).dim(1) : 1;
  const Size groups = is_conv ? Size(Conv2dOf(op).groups) : x.dim(channel);

  // The steps follow the image's memory order. These are {channel, row, column}.
  const Ints order = window.channels_last ? Ints{1, 2, 0} : Ints{0, 1, 2};
  const Digits steps =
      builder_.Digits(step, Permute(Sizes{group_inputs, window.size[0], window.size[1]}, order));
  Digits tap(3);
  for (int k = 0; k < 3; ++k) tap[order[k]] = steps[k];

  Digits digits = builder_.Digits(position, op.result().sizes());
  const GenericAffine output = digits[channel];
  const Size outputs = op.result().dim(channel);
  const GenericAffine group = builder_.Digits({{outputs}, {output}}, {groups, outputs / groups})[0];
  digits[channel] = group * group_inputs + tap[0];
  for (int k = 0; k < 2; ++k) {
    digits[height + k] = digits[height + k] * window.stride[k] + tap[1 + k] * window.dilation[k] +
                         -window.pad_before[k];
  }
  const NodeId padding = Constant(ReductionIdentity(CombinerOf(op), x.dtype()), x.dtype());
  const NodeId pixel = ElementOr(x, digits, {height, height + 1}, kNoNode, padding);
  if (!is_conv) return pixel;
  const NodeId weight =
      Element(op.operand(1), {op.operand(1).sizes(), {output, tap[0], tap[1], tap[2]}});
  return builder_.Apply(ScalarOp::kMultiply, {pixel, weight});
}

NodeId ExpressionLowering::Constant(Scalar value, DType dtype) {
  return builder_.Constant(value.CastTo(dtype), ComputedAs(dtype));
}

// Halves round after each op, as in PyTorch, so a value is the same whichever kernel computes it.
NodeId ExpressionLowering::Rounded(NodeId value, DType dtype) {
  return IsHalf(dtype) ? builder_.Cast(builder_.Cast(value, dtype), DType::kF32) : value;
}

}  // namespace frit::hlir
