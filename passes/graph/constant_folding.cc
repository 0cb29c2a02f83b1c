#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_set.h"
#include "frit/ir/primitives/views.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/ir/strided/view.h"
#include "frit/passes/constants.h"
#include "frit/passes/graph/integer_ranges.h"
#include "frit/passes/sizes.h"
#include "frit/passes/support.h"

namespace frit::passes {
namespace {

// Folding one op may add this much data: enough for a mask or a position table.
constexpr int64_t kMaxAddedBytes = int64_t{1} << 20;
// A larger contraction is quicker to run many times than to interpret once.
constexpr double kMaxMultiplyAdds = 1 << 27;

// The op that gives a value's elements, if they are known. A broadcast stays an op, so folding
// works on "compact" tensors: they have their value's rank, and size 1 along axes that repeat.
// Only those axes can have a symbolic size.
const Op* SourceOf(Value value) {
  const Op* broadcast = value.ProducerIf(kBroadcastTo);
  const Op* op = broadcast != nullptr ? broadcast->operand(0).producer() : value.producer();
  if (op == nullptr || !IsSource(*op)) return nullptr;
  if (!op->Is(kArange)) return op;
  return op->result().is_static() && op->result().type().num_bytes() <= kMaxAddedBytes ? op
                                                                                       : nullptr;
}

Tensor CompactTensor(Value value) {
  const Op& source = *SourceOf(value);
  if (source.Is(kFillConstant)) {
    return Tensor::Full({value.dtype(), Shape(value.rank(), 1)}, FillerOf(source));
  }
  Shape shape = source.result().shape();
  shape.insert(shape.begin(), value.rank() - std::ssize(shape), 1);
  EvaluationState state;
  return EvaluateOp(source, {}, state)[0].Reshaped(shape);
}

// The compact shape after a reshape, unless that mixes axes that repeat with axes that do not.
std::optional<Shape> CompactReshape(const Shape& compact, const Sizes& from, const Sizes& to) {
  Shape result(to.size(), 1);
  size_t next = 0;
  Size run = 1;
  bool repeats = false;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    for (; !ExactQuotient(run, to[axis]); run *= from[next++]) {
      if (next == from.size()) return std::nullopt;
      if (Same(from[next], 1)) continue;
      if (!Same(run, 1) && repeats != (compact[next] == 1)) return std::nullopt;
      repeats = compact[next] == 1;
    }
    run /= to[axis];
    if (repeats) continue;
    if (!to[axis].is_static()) return std::nullopt;
    result[axis] = to[axis].hint();
  }
  return result;
}

// A null tensor if the view has no compact form.
Tensor FoldView(const Op& op, const Tensor& x) {
  const Sizes& sizes = op.result().sizes();
  if (op.Is(kReshape)) {
    const std::optional<Shape> shape = CompactReshape(x.shape(), op.operand(0).sizes(), sizes);
    return shape ? x.Reshaped(*shape) : Tensor();
  }
  if (op.Is(kTranspose)) return EvaluateOn(op, {x})[0];
  if (op.Is(kBroadcastTo)) return x;
  if (!op.Is(kSlice)) return {};
  const Sizes starts = OffsetsOf(op);
  Shape to(sizes.size(), 1);
  Ints strides = RowMajorStrides(x.shape());
  int64_t offset = 0;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (x.shape()[axis] == 1) continue;
    if (!starts[axis].is_static() || !sizes[axis].is_static()) return {};
    offset += starts[axis].hint() * strides[axis];
    if (StepsOf(op)[axis] != 0) to[axis] = sizes[axis].hint();
    if (to[axis] > 1) strides[axis] *= StepsOf(op)[axis];
  }
  return x.CopyOfView(to, strides, offset);
}

// Whether `results` take little more memory than the operands that they come from.
bool StaysSmall(const Types& results, const Tensors& operands) {
  absl::flat_hash_set<const void*> counted;
  int64_t spare_elements = 0;
  int64_t spare_bytes = kMaxAddedBytes;
  for (const Tensor& operand : operands) {
    if (!counted.insert(operand.data()).second) continue;
    spare_elements += operand.num_elements();
    spare_bytes += operand.num_bytes();
  }
  for (const TensorType& result : results) {
    spare_elements -= result.num_elements();
    spare_bytes -= result.num_bytes();
  }
  return spare_elements >= 0 || spare_bytes >= 0;
}

bool IsWorthInterpreting(const Op& op) {
  if (op.Has(kRandom) || op.Has(kHasEffects) || !op.blocks().empty()) return false;
  if (op.def().is_composite()) {
    const std::unique_ptr<Module> parts = Expand(op);
    return std::ranges::all_of(parts->body().ops(),
                               [](const Op* part) { return IsWorthInterpreting(*part); });
  }
  // `FoldRepeats` asks again about the compact form of an op with symbolic sizes.
  if (op.def().fusion_kind != FusionKind::kContraction || DependsOnSizes(op))
    return op.def().is_implemented();
  // For a matmul this is exact.
  auto product = static_cast<double>(op.result().num_elements());
  for (Value operand : op.operands()) product *= static_cast<double>(operand.num_elements());
  return std::sqrt(product) <= kMaxMultiplyAdds;
}

// Whether the op treats alike the elements along each axis that repeats, so that its compact
// operands give its compact result.
bool KeepsRepeats(const Op& op, const Tensors& operands) {
  const auto is_whole = [&](int index, int64_t axis) {
    const Value operand = op.operand(index);
    return Same(operand.dim(axis), operands[index].shape()[NormalizeAxis(axis, operand.rank())]);
  };
  const auto are_whole = [&](int index, const Ints& axes) {
    return std::ranges::all_of(axes, [&](int64_t axis) { return is_whole(index, axis); });
  };
  if (std::ranges::any_of(op.arguments(), &Argument::is_symbolic)) return false;
  if (op.fusion_kind() == FusionKind::kReduction || op.Is(kGather)) return are_whole(0, AxesOf(op));
  if (!op.Has(kMultipliesMatrices) || !op.arguments()[0].Is<Value>() ||
      ViewedOperandOf(op, "x").view || ViewedOperandOf(op, "y").view) {
    return false;
  }
  const MatmulView product = MatmulOf(op);
  return is_whole(0, product.transpose_x ? -2 : -1) && is_whole(1, product.transpose_y ? -1 : -2);
}

// For an op with symbolic sizes, such as a layer on a learnt query that each of a batch repeats.
Tensors FoldRepeats(const Op& op, const Tensors& operands) {
  if (!KeepsRepeats(op, operands)) return {};
  // The compact operands may not fit one another, and an index may be bad.
  return Guard([&] {
           Module scratch;
           for (const Tensor& operand : operands) scratch.body().AddInput(operand.type());
           const Op& compact = Recreate(op, scratch.body().inputs(), scratch);
           if (!StaysSmall(TypesOf(compact.results()), operands) || !IsWorthInterpreting(compact))
             return Tensors();
           EvaluationState state;
           return EvaluateOp(compact, operands, state);
         })
      .value_or(Tensors());
}

// Compact results, or none if the op should stay.
Tensors Fold(const Op& op) {
  Tensors operands;
  for (Value operand : op.operands()) operands.push_back(CompactTensor(operand));
  if (IsElementwisePrimitive(op)) {
    TensorType type{op.result().dtype()};
    for (const Tensor& operand : operands)
      type.shape = BroadcastShapes(type.shape, operand.shape());
    return StaysSmall({type}, operands) ? EvaluateOn(op, operands) : Tensors();
  }
  if (op.Has(kMovesElements) && !op.def().is_composite()) {
    if (Tensor view = FoldView(op, operands[0])) return {view};
  }
  if (DependsOnSizes(op)) return FoldRepeats(op, operands);
  if (!StaysSmall(TypesOf(op.results()), operands) ||
      !StaysSmall(TypesOf(op.operands()), operands)) {
    return {};
  }
  for (int index = 0; index < op.num_operands(); ++index) {
    const Shape& shape = op.operand(index).shape();
    Tensor& operand = operands[index];
    if (operand.shape() == shape) continue;
    operand = operand.CopyOfView(shape, BroadcastStrides(operand.shape(), shape));
  }
  // An op that fails, as on a bad index, must do so only if a run reaches it.
  EvaluationState state;
  return Guard([&] { return EvaluateOp(op, operands, state); }).value_or(Tensors());
}

std::optional<Scalar> UniformValueOf(const Tensor& tensor) {
  if (tensor.num_elements() == 1) return tensor.Get(0);
  if (tensor.dtype() != DType::kBool || tensor.num_elements() == 0) return std::nullopt;
  const std::string_view bytes(tensor.data<char>(), tensor.num_bytes());
  if (bytes.find_first_not_of(bytes[0]) != std::string_view::npos) return std::nullopt;
  return tensor.Get(0);
}

Value ValueFor(const Tensor& compact, Value result) {
  if (const std::optional<Scalar> number = UniformValueOf(compact)) {
    return Fill(result.module(), result.sizes(), *number, result.dtype());
  }
  return BroadcastTo(Constant(result.module(), compact), result.sizes());
}

// An assertion that holds, or a select that always picks one side.
bool FoldCondition(Op& op, Rewriter& rewriter) {
  if ((!op.Is(kAssert) && !op.Is(kSelect)) || SourceOf(op.operand(0)) == nullptr) return false;
  const std::optional<Scalar> condition = UniformValueOf(CompactTensor(op.operand(0)));
  if (!condition || (op.Is(kAssert) && condition->AsInt() == 0)) return false;
  if (op.Is(kAssert)) {
    rewriter.Replace(op, Values());
  } else {
    const Value picked = op.operand(condition->AsInt() != 0 ? 1 : 2);
    Forward(op, {BroadcastTo(picked, op.result().sizes())}, rewriter);
  }
  return true;
}

// Nothing is then computed for it, so a variant for an empty batch needs none of the weights.
bool FoldEmpty(Op& op, Rewriter& rewriter) {
  if (op.results().size() != 1 || !op.result().is_empty() || op.Has(kHasEffects) ||
      op.Has(kRandom) || !op.blocks().empty()) {
    return false;
  }
  rewriter.Replace(op, Fill(op.module(), op.result().sizes(), 0, op.result().dtype()));
  return true;
}

// Whoever stored a weight in bytes wants it to take that little memory in a run too.
bool WidensQuantisedWeight(const Op& op) {
  constexpr int64_t kLeastWeightElements = 1 << 12;
  const Value x = op.operand(0);
  const bool widens = op.Is(kCast) || op.def().is_composite();
  return widens && IsInteger(x.dtype()) && ByteWidth(x.dtype()) == 1 &&
         ByteWidth(op.result().dtype()) > 1 && SourceOf(x)->Is(kConstant) &&
         SourceOf(x)->result().num_elements() >= kLeastWeightElements;
}

// Such as the sums of a weight's columns, which correct for an input's zero point.
bool FoldReducedWeight(Op& op, Rewriter& rewriter) {
  if (op.fusion_kind() != FusionKind::kReduction || op.num_operands() != 1) return false;
  const Op* cast = op.operand(0).ProducerIf(kCast);
  if (cast == nullptr || !cast->operand(0).ProducerIf(kConstant) || !WidensQuantisedWeight(*cast) ||
      op.results().size() != 1 || 4 * op.result().num_elements() > op.operand(0).num_elements()) {
    return false;
  }
  const Tensor reduced = EvaluateOn(op, EvaluateOn(*cast, {CompactTensor(cast->operand(0))}))[0];
  rewriter.Replace(op, ValueFor(reduced, op.result()));
  return true;
}

bool FoldOp(Op& op, Rewriter& rewriter) {
  if (op.is_custom_call() || IsFused(op)) return false;
  if (FoldCondition(op, rewriter)) return true;
  if (op.num_operands() == 0 || op.results().empty()) return false;
  if (FoldEmpty(op, rewriter) || FoldReducedWeight(op, rewriter)) return true;
  for (int index = op.num_operands(); index-- > 0;) {
    if (SourceOf(op.operand(index)) == nullptr) return false;
  }
  const Op& first_operand = *op.operand(0).producer();
  if (op.Is(kBroadcastTo) && IsSource(first_operand) && !first_operand.Is(kFillConstant)) {
    return false;
  }
  if (WidensQuantisedWeight(op) || !IsWorthInterpreting(op)) return false;
  const Tensors folded = Fold(op);
  if (folded.empty()) return false;
  Values values;
  for (Value result : op.results()) values.push_back(ValueFor(folded[result.index()], result));
  rewriter.Replace(op, values);
  return true;
}

// Such as a mask that hides no position, or the check that each position is in a table.
bool FoldByRange(Op& op, IntegerRanges& ranges, Rewriter& rewriter) {
  const std::optional<IntegerRanges::Range> range = ranges.Learn(op);
  if (!range || !range->least.is_static() || !Same(range->least, range->most) || IsSource(op) ||
      IsFused(op)) {
    return false;
  }
  const Value result = op.result();
  rewriter.Replace(op, Fill(op.module(), result.sizes(),
                            Scalar(range->least.hint()).CastTo(result.dtype()), result.dtype()));
  return true;
}

// Layers that each build the same mask or transpose the same weight then share one constant.
bool MergeEqualConstantOps(Module& module) {
  absl::flat_hash_set<const Op*> constant_ops;
  return MergeEqualOps(module, [&](const Op& op) {
    for (int index = 0; index < op.num_operands(); ++index) {
      if (!constant_ops.contains(op.operand(index).producer())) return false;
    }
    return (op.num_operands() > 0 || IsSource(op)) && constant_ops.insert(&op).second;
  });
}

bool FoldConstants(Module& module, const PassContext&) {
  const bool merged = MergeEqualConstantOps(module);
  // With plain sizes, evaluating finds all that the ranges would.
  std::optional<IntegerRanges> ranges;
  if (module.has_symbols()) ranges.emplace();
  const bool folded = ApplyRule(module, [&](Op& op, Rewriter& rewriter) {
    return CopySourcesIntoBlocks(op, [&](Op& user) { rewriter.Revisit(user); }) ||
           FoldOp(op, rewriter) || (ranges && FoldByRange(op, *ranges, rewriter));
  });
  return ApplyRule(module, DropUnreadConstants) || merged || folded;
}

const bool kRegistered =
    RegisterPass({"ConstantFolding", PassKind::kGraph,
                  "Evaluates constant subgraphs, and drops assertions that hold.", FoldConstants});

}  // namespace
}  // namespace frit::passes
