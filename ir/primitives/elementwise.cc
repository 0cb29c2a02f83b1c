#include <algorithm>
#include <cstring>

#include "frit/ir/primitives/support.h"
#include "frit/ir/tensor/elements.h"

namespace frit {
namespace {

using enum ScalarOp;
using namespace primitives;

enum Domain { kBools = 1, kIntegers = 2, kFloats = 4, kNumbers = 6, kBits = 3, kAnything = 7 };

struct Entry {
  std::string_view name;
  ScalarOp op;
  Domain domain;
  uint32_t traits = 0;
};

constexpr Entry kEntries[] = {
    {"negative", kNegate, kNumbers},
    {"abs", kAbs, kNumbers},
    {"bitwise_not", kNot, kBits},
    {"floor", kFloor, kFloats},
    {"ceil", kCeil, kFloats},
    {"round", kRound, kFloats},
    {"trunc", kTrunc, kFloats},
    {"sqrt", kSqrt, kFloats, kPrefersF32},
    {"exp", kExp, kFloats, kPrefersF32},
    {"expm1", kExpm1, kFloats, kPrefersF32},
    {"log", kLog, kFloats, kPrefersF32},
    {"log1p", kLog1p, kFloats, kPrefersF32},
    {"tanh", kTanh, kFloats, kPrefersF32},
    {"erf", kErf, kFloats, kPrefersF32},
    {"erfc", kErfc, kFloats, kPrefersF32},
    {"lgamma", kLgamma, kFloats, kPrefersF32},
    {"sin", kSin, kFloats, kPrefersF32},
    {"cos", kCos, kFloats, kPrefersF32},
    {"tan", kTan, kFloats, kPrefersF32},
    {"asin", kAsin, kFloats, kPrefersF32},
    {"acos", kAcos, kFloats, kPrefersF32},
    {"atan", kAtan, kFloats, kPrefersF32},
    {"sinh", kSinh, kFloats, kPrefersF32},
    {"cosh", kCosh, kFloats, kPrefersF32},
    {"asinh", kAsinh, kFloats, kPrefersF32},
    {"acosh", kAcosh, kFloats, kPrefersF32},
    {"atanh", kAtanh, kFloats, kPrefersF32},
    {frit::kAdd, ScalarOp::kAdd, kNumbers, kCommutative},
    {frit::kSubtract, ScalarOp::kSubtract, kNumbers},
    {frit::kMultiply, ScalarOp::kMultiply, kNumbers, kCommutative},
    {frit::kDivide, ScalarOp::kDivide, kNumbers},
    {"mod", kMod, kNumbers},
    {"pow", kPow, kNumbers, kPrefersF32},
    {"atan2", kAtan2, kFloats, kPrefersF32},
    {frit::kMax, ScalarOp::kMax, kAnything, kCommutative},
    {frit::kMin, ScalarOp::kMin, kAnything, kCommutative},
    {"bitwise_and", kAnd, kBits, kCommutative},
    {"bitwise_or", kOr, kBits, kCommutative},
    {"bitwise_xor", kXor, kBits, kCommutative},
    {"left_shift", kShiftLeft, kIntegers},
    {"right_shift", kShiftRight, kIntegers},
    {"equal", kEqual, kAnything, kCommutative},
    {"not_equal", kNotEqual, kAnything, kCommutative},
    {"less_than", kLess, kAnything},
    {"less_equal", kLessEqual, kAnything},
    {"greater_than", kGreater, kAnything},
    {"greater_equal", kGreaterEqual, kAnything},
};

SymbolicTypes InferArithmetic(const Entry& entry, const Op& op) {
  const Value x = op.operand(0);
  const Value y = op.operand(op.num_operands() - 1);
  CheckSameDType(x, y);
  const Domain domain = IsFloat(x.dtype()) ? kFloats : IsInteger(x.dtype()) ? kIntegers : kBools;
  Require((entry.domain & domain) != 0, "is not defined on ", x.dtype());
  return {
      {IsComparison(entry.op) ? DType::kBool : x.dtype(), BroadcastShapes(x.sizes(), y.sizes())}};
}

// Loads elements [start, start + count) of `x` as if it were broadcast to `shape`.
template <typename Wide>
void LoadBroadcast(const Tensor& x, const Shape& shape, const Ints& strides, int64_t start,
                   int64_t count, Wide* out) {
  // Over the last axes, `x` is either one element or a dense run.
  int64_t run = 1;
  bool repeats = false;
  int64_t outer_rank = std::ssize(shape);
  for (; outer_rank > 0; run *= shape[--outer_rank]) {
    if (shape[outer_rank - 1] == 1) continue;
    if (run > 1 && repeats != (strides[outer_rank - 1] == 0)) break;
    repeats = strides[outer_rank - 1] == 0;
  }
  for (int64_t done = 0; done < count;) {
    const int64_t within = (start + done) % run;
    const int64_t length = std::min(run - within, count - done);
    int64_t offset = repeats ? 0 : within;
    for (int64_t axis = outer_rank, rest = (start + done) / run; axis-- > 0; rest /= shape[axis]) {
      offset += rest % shape[axis] * strides[axis];
    }
    LoadElements(x.dtype(), x.data() + offset * ByteWidth(x.dtype()), repeats ? 1 : length,
                 out + done);
    if (repeats) std::fill_n(out + done + 1, length - 1, Wide{out[done]});
    done += length;
  }
}

// In chunks, because constant folding sends whole weights through here.
Tensors EvaluateArithmetic(const Op& op, const Tensors& operands, EvaluationState&) {
  const Tensor result(op.result().type());
  const Tensor& x = operands.front();
  const Tensor& y = operands.back();
  const Ints x_strides = BroadcastStrides(x.shape(), result.shape());
  const Ints y_strides = BroadcastStrides(y.shape(), result.shape());
  const bool negates_bools = op.def().scalar_op == kNot && x.dtype() == DType::kBool;
  InWideType(x.dtype(), [&]<typename Wide>(Wide) {
    constexpr int64_t kChunk = 512;
    Wide a[kChunk];
    Wide b[kChunk];
    const int64_t total = result.num_elements();
    for (int64_t start = 0; start < total; start += kChunk) {
      const int64_t count = std::min(kChunk, total - start);
      LoadBroadcast(x, result.shape(), x_strides, start, count, a);
      LoadBroadcast(y, result.shape(), y_strides, start, count, b);
      if (negates_bools) std::fill_n(b, count, 1);
      ApplyScalarOp(negates_bools ? kXor : op.def().scalar_op, a, b, count, a);
      StoreElements(a, count, result.dtype(), result.data() + start * ByteWidth(result.dtype()));
    }
  });
  return {result};
}

SymbolicTypes InferSelect(const Op& op) {
  Require(op.operand(0).dtype() == DType::kBool, "the condition must be bool");
  CheckSameDType(op.operand(1), op.operand(2));
  const Sizes branches = BroadcastShapes(op.operand(1).sizes(), op.operand(2).sizes());
  return {{op.operand(1).dtype(), BroadcastShapes(op.operand(0).sizes(), branches)}};
}

Tensors EvaluateSelect(const Op& op, const Tensors& operands, EvaluationState&) {
  const Shape& shape = op.result().shape();
  const Tensor condition = Broadcast(operands[0], shape);
  const Tensor if_true = Broadcast(operands[1], shape);
  const Tensor result = Broadcast(operands[2], shape).Clone();
  const int64_t width = ByteWidth(result.dtype());
  for (int64_t i = 0, count = result.num_elements(); i < count; ++i) {
    if (condition.data<uint8_t>()[i] != 0) {
      std::memcpy(result.data() + i * width, if_true.data() + i * width, width);
    }
  }
  return {result};
}

void Register(Schema schema, ScalarOp scalar_op, uint32_t traits,
              decltype(OpDef::infer_symbolic) infer, decltype(OpDef::evaluate) evaluate) {
  RegisterOp({.schema = std::move(schema),
              .traits = traits | kElementwise,
              .fusion_kind = FusionKind::kElementwise,
              .scalar_op = scalar_op,
              .evaluate = std::move(evaluate),
              .infer_symbolic = std::move(infer)});
}

const bool kRegistered = [] {
  for (const Entry& entry : kEntries) {
    Register(
        absl::StrCat(entry.name, entry.op < ScalarOp::kAdd ? "(Tensor x)" : "(Tensor x, Tensor y)"),
        entry.op, entry.traits, [&entry](const Op& op) { return InferArithmetic(entry, op); },
        EvaluateArithmetic);
  }
  Register(
      "identity(Tensor x)", ScalarOp::kIdentity, kMovesElements,
      [](const Op& op) { return SymbolicTypes{op.operand(0).symbolic_type()}; },
      [](const Op&, const Tensors& operands, EvaluationState&) { return operands; });
  Register(
      "cast(Tensor x, DType dtype)", ScalarOp::kCast, 0,
      [](const Op& op) { return SymbolicTypes{{op["dtype"].dtype(), op.operand(0).sizes()}}; },
      [](const Op& op, const Tensors& operands, EvaluationState&) {
        return Tensors{operands[0].CastTo(op.result().dtype())};
      });
  Register("select(Tensor condition, Tensor true_value, Tensor false_value)", ScalarOp::kSelect, 0,
           InferSelect, EvaluateSelect);
  return true;
}();

std::string_view NameOf(ScalarOp op) {
  const Entry* entry = std::ranges::find(kEntries, op, &Entry::op);
  Require(entry != std::end(kEntries), "scalar op ", static_cast<int>(op), " is not arithmetic");
  return entry->name;
}

}  // namespace

Value Operand::Beside(const Operand& other) const {
  if (value_) return value_;
  Require(static_cast<bool>(other.value_), "one operand must be a tensor");
  if (size_) return SizeValue(other.value_.module(), *size_, other.value_.dtype());
  return ScalarLike(other.value_, number_);
}

Value Unary(ScalarOp op, Value x) { return Call(x.module(), NameOf(op), {x}); }

Value Binary(ScalarOp op, const Operand& x, const Operand& y) {
  const Value first = x.Beside(y);
  return Call(first.module(), NameOf(op), {first, y.Beside(x)});
}

Value Identity(Value x) { return Call(x.module(), frit::kIdentity, {x}); }

Value Cast(Value x, DType dtype) {
  return x.dtype() == dtype ? x : Call(x.module(), frit::kCast, {x, dtype});
}

Value Select(Value condition, const Operand& if_true, const Operand& if_false) {
  return Call(condition.module(), frit::kSelect,
              {condition, if_true.Beside(if_false), if_false.Beside(if_true)});
}

}  // namespace frit
