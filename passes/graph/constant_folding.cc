#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_set.h"
#include "frit/ir/primitives/views.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/passes/support.h"

namespace frit::passes {
namespace {

// Folding one op may add this much data: enough for a mask or a position table.
constexpr int64_t kMaxAddedBytes = int64_t{1} << 20;
// A larger contraction is quicker to run many times than to interpret once.
constexpr double kMaxMultiplyAdds = 1 << 27;

bool IsSource(const Op& op) { return op.Is(kConstant) || op.Is(kFillConstant) || op.Is(kArange); }

// The op that gives a value's elements, if they are known. A broadcast stays an op, so folding
// works on "compact" tensors: they have their value's rank, and size 1 along axes that repeat.
const Op* SourceOf(Value value) {
  const Op* broadcast = value.ProducerIf(kBroadcastTo);
  const Op* op = broadcast != nullptr ? broadcast->operand(0).producer() : value.producer();
  if (op == nullptr || !IsSource(*op)) return nullptr;
  return op->Is(kArange) && op->result().type().num_bytes() > kMaxAddedBytes ? nullptr : op;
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
std::optional<Shape> CompactReshape(const Shape& compact, const Shape& from, const Shape& to) {
  Shape result(to.size(), 1);
  size_t next = 0;
  int64_t run = 1;
  bool repeats = false;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    for (; run % to[axis] != 0; run *= from[next++]) {
      if (from[next] == 1) continue;
      if (run > 1 && repeats != (compact[next] == 1)) return std::nullopt;
      repeats = compact[next] == 1;
    }
    run /= to[axis];
    if (!repeats) result[axis] = to[axis];
  }
  return result;
}

// A null tensor if the view has no compact form.
Tensor FoldView(const Op& op, const Tensor& x) {
  const Shape& from = op.operand(0).shape();
  Shape to = op.result().shape();
  if (op.Is(kReshape)) {
    const std::optional<Shape> shape = CompactReshape(x.shape(), from, to);
    return shape ? x.Reshaped(*shape) : Tensor();
  }
  if (op.Is(kTranspose)) return EvaluateOn(op, {x})[0];
  if (op.Is(kBroadcastTo)) return x;
  if (!op.Is(kSlice)) return {};
  Ints strides = BroadcastStrides(x.shape(), from);
  int64_t offset = 0;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    offset += SliceOf(op).starts[axis] * strides[axis];
    if (x.shape()[axis] == 1 || SliceOf(op).steps[axis] == 0) to[axis] = 1;
    if (to[axis] > 1) strides[axis] *= SliceOf(op).steps[axis];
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
  if (op.def().fusion_kind != FusionKind::kContraction) return op.def().is_implemented();
  // For a matmul this is exact.
  auto product = static_cast<double>(op.result().num_elements());
  for (Value operand : op.operands()) product *= static_cast<double>(operand.num_elements());
  return std::sqrt(product) <= kMaxMultiplyAdds;
}

// Compact results, or none if the op should stay.
Tensors Fold(const Op& op) {
  Tensors operands;
  for (Value operand : op.operands()) operands.push_back(CompactTensor(operand));
  if (op.results().size() == 1 && op.result().num_elements() == 0) {
    return {Tensor::Full({op.result().dtype(), {}}, 0)};
  }
  if (IsElementwisePrimitive(op)) {
    TensorType type{op.result().dtype()};
    for (const Tensor& operand : operands)
      type.shape = BroadcastShapes(type.shape, operand.shape());
    return StaysSmall({type}, operands) ? EvaluateOn(op, operands) : Tensors();
  }
  if (op.Has(kMovesElements) && !op.def().is_composite()) {
    if (Tensor view = FoldView(op, operands[0])) return {view};
  }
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
    return Fill(result.module(), result.shape(), *number, result.dtype());
  }
  return BroadcastTo(Constant(result.module(), compact), result.shape());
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
    Forward(op, {BroadcastTo(picked, op.result().shape())}, rewriter);
  }
  return true;
}

bool FoldOp(Op& op, Rewriter& rewriter) {
  if (op.is_custom_call() || IsFused(op)) return false;
  if (FoldCondition(op, rewriter)) return true;
  if (op.num_operands() == 0 || op.results().empty()) return false;
  for (int index = op.num_operands(); index-- > 0;) {
    if (SourceOf(op.operand(index)) == nullptr) return false;
  }
  const Op& first_operand = *op.operand(0).producer();
  if (op.Is(kBroadcastTo) && IsSource(first_operand) && !first_operand.Is(kFillConstant)) {
    return false;
  }
  if (!IsWorthInterpreting(op)) return false;
  const Tensors folded = Fold(op);
  if (folded.empty()) return false;
  Values values;
  for (Value result : op.results()) values.push_back(ValueFor(folded[result.index()], result));
  rewriter.Replace(op, values);
  return true;
}

// A nested block sees only its inputs. Its weights fold and pack once they are constants in it.
bool CopySourcesIntoBlocks(Op& op, Rewriter& rewriter) {
  if (!op.Is(kIf) && !op.Is(kLoop)) return false;
  const Values& fixed = op[op.Is(kIf) ? "operands" : "invariants"].values();
  bool changed = false;
  for (Block* block : op.blocks()) {
    const InsertionScope scope(block->first_op());
    auto input = block->inputs().end() - std::ssize(fixed);
    for (Value operand : fixed) {
      const Value inside = *input++;
      if (inside.num_uses() == 0 || !operand.producer() || !IsSource(*operand.producer())) continue;
      for (Op* user : inside.users()) rewriter.Revisit(*user);
      inside.ReplaceAllUsesWith(op.module().CreateCopy(*operand.producer(), {}).result());
      changed = true;
    }
  }
  return changed;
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
  const bool folded = ApplyRule(module, [](Op& op, Rewriter& rewriter) {
    return CopySourcesIntoBlocks(op, rewriter) || FoldOp(op, rewriter);
  });
  return merged || folded;
}

const bool kRegistered =
    RegisterPass({"ConstantFolding", PassKind::kGraph,
                  "Evaluates constant subgraphs, and drops assertions that hold.", FoldConstants});

}  // namespace
}  // namespace frit::passes
