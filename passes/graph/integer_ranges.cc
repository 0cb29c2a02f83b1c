#include "frit/passes/graph/integer_ranges.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "frit/ir/error.h"
#include "frit/ir/primitives/views.h"

namespace frit::passes {
namespace {

using Range = IntegerRanges::Range;

// Enough for a table of positions or of token types, and quick to read.
constexpr int64_t kMaxElementsToRead = 1 << 16;
// A sum of two such bounds cannot overflow.
constexpr int64_t kMaxBound = int64_t{1} << 60;

// Whether no element can have wrapped.
bool Fits(const Range& range, DType dtype) {
  const auto holds = [&](int64_t bound) {
    return bound >= -kMaxBound && bound <= kMaxBound &&
           Scalar(bound).CastTo(dtype).AsInt() == bound;
  };
  return holds(range.least.least()) && holds(range.most.most());
}

Range Truth(bool always, bool never) { return {always ? 1 : 0, never ? 0 : 1}; }

Range AtMost(const Range& a, const Range& b) {
  return Truth(KnownAtMost(a.most, b.least), KnownAtMost(b.most + 1, a.least));
}

Range Not(const Range& a) { return {1 - a.most, 1 - a.least}; }
Range Lesser(const Range& a, const Range& b) {
  return {Min(a.least, b.least), Min(a.most, b.most)};
}
Range Greater(const Range& a, const Range& b) {
  return {Max(a.least, b.least), Max(a.most, b.most)};
}
Range Equal(const Range& a, const Range& b) { return Lesser(AtMost(a, b), AtMost(b, a)); }
Range Either(const Range& a, const Range& b) {
  return {Min(a.least, b.least), Max(a.most, b.most)};
}

std::optional<Range> Product(const Range& a, const Range& b) {
  if (!KnownAtMost(0, a.least) || !KnownAtMost(0, b.least) ||
      static_cast<__int128>(a.most.most()) * b.most.most() > kMaxBound) {
    return std::nullopt;
  }
  return Range{a.least * b.least, a.most * b.most};
}

std::optional<Range> RangeOfSource(const Op& op) {
  const Value result = op.result();
  if (op.Is(kArange)) return Range{0, result.dim(0) - 1};
  if (op.Is(kSizeValue)) return Range{SizeOf(op), SizeOf(op)};
  if (op.Is(kFillConstant))
    return Range{FillValueOf(result)->AsInt(), FillValueOf(result)->AsInt()};
  if (!op.Is(kConstant) || result.num_elements() > kMaxElementsToRead) return std::nullopt;
  const auto [least, most] = std::ranges::minmax(DataOf(op).ToInts());
  return Range{least, most};
}

std::optional<Range> RangeOfElementwise(const Op& op, const std::vector<Range>& of) {
  const bool is_bool = op.result().dtype() == DType::kBool;
  const auto on_bools = [&](const Range& range) {
    return is_bool ? std::optional(range) : std::nullopt;
  };
  switch (op.def().scalar_op) {
    case ScalarOp::kCast:
      return is_bool ? Not(Equal(of[0], {0, 0})) : of[0];
    case ScalarOp::kNegate:
      return Range{-of[0].most, -of[0].least};
    case ScalarOp::kAdd:
      return Range{of[0].least + of[1].least, of[0].most + of[1].most};
    case ScalarOp::kSubtract:
      return Range{of[0].least - of[1].most, of[0].most - of[1].least};
    case ScalarOp::kMultiply:
      return Product(of[0], of[1]);
    case ScalarOp::kMin:
      return Lesser(of[0], of[1]);
    case ScalarOp::kMax:
      return Greater(of[0], of[1]);
    case ScalarOp::kNot:
      return on_bools(Not(of[0]));
    case ScalarOp::kAnd:
      return on_bools(Lesser(of[0], of[1]));
    case ScalarOp::kOr:
      return on_bools(Greater(of[0], of[1]));
    case ScalarOp::kEqual:
      return Equal(of[0], of[1]);
    case ScalarOp::kNotEqual:
      return Not(Equal(of[0], of[1]));
    case ScalarOp::kLessEqual:
      return AtMost(of[0], of[1]);
    case ScalarOp::kGreaterEqual:
      return AtMost(of[1], of[0]);
    case ScalarOp::kLess:
      return Not(AtMost(of[1], of[0]));
    case ScalarOp::kGreater:
      return Not(AtMost(of[0], of[1]));
    case ScalarOp::kSelect:
      return Either(of[1], of[2]);
    default:
      return std::nullopt;
  }
}

bool IsLevel(const SymbolicView& progression) {
  return Same(Broadcast(progression, progression.shape).strides,
              Sizes(progression.shape.size(), 0));
}

// The progression of which these are consecutive pieces along `axis`, if there is one.
std::optional<SymbolicView> Joined(const std::vector<SymbolicView>& pieces, int64_t axis,
                                   const Sizes& shape) {
  SymbolicView whole{shape, Broadcast(pieces[0], pieces[0].shape).strides, pieces[0].offset};
  if (pieces.size() > 1 && Same(pieces[0].shape[axis], 1)) {
    whole.strides[axis] = pieces[1].offset - pieces[0].offset;
  }
  Size offset = whole.offset;
  for (const SymbolicView& piece : pieces) {
    const SymbolicView expected{piece.shape, whole.strides, offset};
    if (!Same(Broadcast(expected, piece.shape), Broadcast(piece, piece.shape))) return std::nullopt;
    offset += piece.shape[axis] * whole.strides[axis];
  }
  return whole;
}

bool IndicesAreInside(const Op& gather, const std::vector<Range>& of) {
  for (size_t index = 1; index < of.size(); ++index) {
    const Size size = gather.operand(0).dim(AxesOf(gather)[index - 1]);
    if (!KnownAtMost(0, of[index].least) || !KnownAtMost(of[index].most + 1, size)) return false;
  }
  return true;
}

}  // namespace

std::optional<Range> IntegerRanges::Learn(const Op& op) {
  if (op.results().size() != 1 || IsFloat(op.result().dtype()) || op.result().is_empty() ||
      op.def().is_composite() || op.is_custom_call()) {
    return std::nullopt;
  }
  const auto learn = [&]() -> std::optional<Range> {
    std::optional<Range> range = Compute(op);
    if (!range || !Fits(*range, op.result().dtype())) return std::nullopt;
    if (const std::optional<SymbolicView> progression = ComputeProgression(op)) {
      progressions_[op.result()] = *progression;
      if (IsLevel(*progression)) range = {progression->offset, progression->offset};
    }
    return ranges_[op.result()] = *range;
  };
  // A bound may overflow, or grow too deep an expression.
  return Guard(learn).value_or(std::nullopt);
}

std::optional<SymbolicView> IntegerRanges::ComputeProgression(const Op& op) const {
  const Sizes& shape = op.result().sizes();
  if (op.result().dtype() != DType::kI64) return std::nullopt;
  if (op.Is(kArange)) return DenseView(shape);
  if (op.Is(kFillConstant) || op.Is(kSizeValue)) {
    return SymbolicView{shape, Sizes(shape.size(), 0), RangeOfSource(op)->least};
  }
  std::vector<SymbolicView> of;
  for (Value operand : op.operands()) {
    const auto found = progressions_.find(operand);
    if (found == progressions_.end()) return std::nullopt;
    of.push_back(found->second);
  }
  if (op.Has(kMovesElements)) return ViewThrough(op, of[0]);
  if (op.Is(kConcat)) return Joined(of, AxisOf(op), shape);
  if (!op.Is(kAdd) && !op.Is(kSubtract)) return std::nullopt;
  const int64_t sign = op.Is(kAdd) ? 1 : -1;
  SymbolicView sum = Broadcast(of[0], shape);
  const SymbolicView term = Broadcast(of[1], shape);
  sum.offset += sign * term.offset;
  for (size_t axis = 0; axis < shape.size(); ++axis) sum.strides[axis] += sign * term.strides[axis];
  return sum;
}

std::optional<Range> IntegerRanges::Compute(const Op& op) const {
  if (op.num_operands() == 0) return RangeOfSource(op);
  std::vector<Range> operands;
  for (Value operand : op.operands()) {
    const auto found = ranges_.find(operand);
    if (found == ranges_.end() && operand.dtype() != DType::kBool) return std::nullopt;
    operands.push_back(found == ranges_.end() ? Range{0, 1} : found->second);
  }
  if (op.Has(kMovesElements)) return operands[0];
  if (op.Has(kElementwise)) return RangeOfElementwise(op, operands);
  if (op.Is(kConcat)) return std::accumulate(operands.begin(), operands.end(), operands[0], Either);
  if (op.Is(kGather) && IndicesAreInside(op, operands)) return operands[0];
  if (op.Is(kCumsum)) return Product(operands[0], {1, ReductionSize(op)});
  const ScalarOp combine = op.def().scalar_op;
  const bool picks = op.fusion_kind() == FusionKind::kReduction && !op.operand(0).is_empty() &&
                     (combine == ScalarOp::kMax || combine == ScalarOp::kMin);
  return picks ? std::optional(operands[0]) : std::nullopt;
}

}  // namespace frit::passes
