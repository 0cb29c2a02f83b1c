#include <algorithm>

#include "frit/ir/primitives/support.h"

namespace frit {
namespace {

using namespace primitives;

constexpr std::pair<ScalarOp, std::string_view> kReductions[] = {
    {ScalarOp::kAdd, kReduceSum},
    {ScalarOp::kMultiply, "reduce_prod"},
    {ScalarOp::kMax, "reduce_max"},
    {ScalarOp::kMin, "reduce_min"}};

bool IsArithmetic(ScalarOp combine) {
  return combine == ScalarOp::kAdd || combine == ScalarOp::kMultiply;
}

SymbolicTypes InferReduction(const Op& op) {
  const Value x = op.operand(0);
  const Ints& axes = op["axes"].ints();
  CheckAxes(axes, x.rank());
  Require(x.dtype() != DType::kBool || !IsArithmetic(op.def().scalar_op), "is not defined on bool");
  for (int64_t axis : axes) GuardNotEmpty(x.dim(axis));
  if (!op["keep_dims"].boolean())
    return {{x.dtype(), Permute(x.sizes(), OtherAxes(axes, x.rank()))}};
  SymbolicType type = x.symbolic_type();
  for (int64_t axis : axes) type.shape[axis] = 1;
  return {type};
}

Tensors EvaluateReduction(const Op& op, const Tensors& operands, EvaluationState&) {
  const Ints& axes = op["axes"].ints();
  const Tensor x = Permuted(operands[0], Joined(axes, OtherAxes(axes, operands[0].rank())));
  const ScalarOp combine = op.def().scalar_op;
  const TensorType& type = op.result().type();
  return InWideType(x.dtype(), [&]<typename Wide>(Wide) {
    std::vector<Wide> result =
        Widen<Wide>(Tensor::Full(type, ReductionIdentity(combine, x.dtype())));
    const std::vector<Wide> values = Widen<Wide>(x);
    for (size_t start = 0; start < values.size(); start += result.size()) {
      ApplyScalarOp(combine, result.data(), &values[start], std::ssize(result), result.data());
    }
    return Tensors{Narrow(type, result)};
  });
}

SymbolicTypes InferCumsum(const Op& op) {
  CheckAxes({op["axis"].integer()}, op.operand(0).rank());
  Require(op.operand(0).dtype() != DType::kBool, "is not defined on bool");
  return {op.operand(0).symbolic_type()};
}

Tensors EvaluateCumsum(const Op& op, const Tensors& operands, EvaluationState&) {
  const Tensor& x = operands[0];
  const int64_t length = x.shape()[op["axis"].integer()];
  const int64_t stride = RowMajorStrides(x.shape())[op["axis"].integer()];
  return InWideType(x.dtype(), [&]<typename Wide>(Wide) {
    std::vector<Wide> sums = Widen<Wide>(x);
    for (int64_t start = 0; start < std::ssize(sums); start += stride) {
      if (start / stride % length == 0) continue;
      ApplyScalarOp(ScalarOp::kAdd, &sums[start - stride], &sums[start], stride, &sums[start]);
    }
    return Tensors{Narrow(x.type(), sums)};
  });
}

const bool kRegistered = [] {
  for (const auto& [combine, name] : kReductions) {
    RegisterOp({.schema = absl::StrCat(name, "(Tensor x, int[] axes, bool keep_dims=False)"),
                .traits = IsArithmetic(combine) ? kPrefersF32 : 0u,
                .fusion_kind = FusionKind::kReduction,
                .scalar_op = combine,
                .evaluate = EvaluateReduction,
                .infer_symbolic = InferReduction});
  }
  return RegisterOp({.schema = "cumsum(Tensor x, int axis)",
                     .traits = kPrefersF32,
                     .evaluate = EvaluateCumsum,
                     .infer_symbolic = InferCumsum});
}();

}  // namespace

Value Reduce(ScalarOp combine, Value x, Ints axes, bool keep_dims) {
  axes = Normalized(std::move(axes), x.rank());
  std::ranges::sort(axes);
  for (const auto& [candidate, name] : kReductions) {
    if (candidate == combine) return Call(x.module(), name, {x, std::move(axes), keep_dims});
  }
  Fail("no reduction combines by scalar op ", static_cast<int>(combine));
}

Value ReduceSum(Value x, Ints axes, bool keep_dims) {
  return Reduce(ScalarOp::kAdd, x, std::move(axes), keep_dims);
}

Value ReduceMax(Value x, Ints axes, bool keep_dims) {
  return Reduce(ScalarOp::kMax, x, std::move(axes), keep_dims);
}

Value ReduceMin(Value x, Ints axes, bool keep_dims) {
  return Reduce(ScalarOp::kMin, x, std::move(axes), keep_dims);
}

Value Cumsum(Value x, int64_t axis) {
  return Call(x.module(), kCumsum, {x, NormalizeAxis(axis, x.rank())});
}

Scalar ReductionIdentity(ScalarOp combine, DType dtype) {
  if (combine == ScalarOp::kMax) return Scalar::Lowest(dtype);
  if (combine == ScalarOp::kMin) return Scalar::Highest(dtype);
  return Scalar(combine == ScalarOp::kMultiply ? 1 : 0).CastTo(dtype);
}

}  // namespace frit
