// The parts that many ATen ops share. Each is a composite of its own, so that one gradient rule
// serves them all. They promote no dtypes, and their axes are normalised.

#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

Values DecomposeSoftmax(const Op& op) {
  const Value x = op.operand(0);
  const Ints& axes = op["axes"].ints();
  const Value largest = ReduceOver(ScalarOp::kMax, x, axes, kKeepDims);
  // Only a row that is all -Inf has no finite maximum, or a sum below 1.
  const bool is_safe = op["masked_rows_give_zeros"].boolean();
  const Value e = Exp(x - (is_safe ? Max(largest, -LargestFinite(x.dtype())) : largest));
  const Value sum = Sum(e, axes, kKeepDims);
  return {e * (1 / (is_safe ? Max(sum, 1) : sum))};
}

Values DecomposeLogSoftmax(const Op& op) {
  const Ints& axes = op["axes"].ints();
  const Value shifted = op.operand(0) - ReduceOver(ScalarOp::kMax, op.operand(0), axes, kKeepDims);
  return {shifted - Log(Sum(Exp(shifted), axes, kKeepDims))};
}

// In two passes, because the mean of the squares would cancel.
Values DecomposeStandardize(const Op& op) {
  const Ints& axes = op["axes"].ints();
  const Value mean = Mean(op.operand(0), axes, kKeepDims);
  const Value centered = op.operand(0) - mean;
  const Value deviation = Flag(op, "squares_in_f64") ? Cast(centered, DType::kF64) : centered;
  const Value variance = Mean(deviation * deviation, axes, kKeepDims);
  const Value rstd = Cast(Rsqrt(variance + op["eps"].real()), mean.dtype());
  return {centered * rstd, mean, Cast(variance, mean.dtype()), rstd};
}

Values DecomposePick(const Op& op) {
  const Value x = op.operand(0);
  const int64_t axis = op["axis"].integer();
  const SymbolicType wanted{DType::kI64, Spliced(x.sizes(), axis, axis + 1, {1})};
  Require(op.operand(1).symbolic_type() == wanted, "the index must be ", wanted);
  return {TakeAlong(x, axis, op.operand(1))};
}

void DefineBlock(Schema schema, Values (*decompose)(const Op&)) {
  RegisterOp({.schema = std::move(schema), .decompose = [decompose](const Op& op) {
                const Argument& axes = Optional(op, "axes");
                primitives::CheckAxes(axes.is_none() ? Ints{op["axis"].integer()} : axes.ints(),
                                      op.operand(0).rank());
                return decompose(op);
              }});
}

const bool kRegistered = [] {
  DefineBlock("softmax(Tensor x, int[] axes, bool masked_rows_give_zeros=False)", DecomposeSoftmax);
  DefineBlock("log_softmax(Tensor x, int[] axes)", DecomposeLogSoftmax);
  // The result, and then the mean, the variance and the reciprocal deviation with the axes kept.
  DefineBlock("standardize(Tensor x, int[] axes, float eps, bool squares_in_f64=False)",
              DecomposeStandardize);
  // One element of each line along the axis.
  DefineBlock("pick(Tensor x, Tensor index, int axis)", DecomposePick);
  return true;
}();

}  // namespace
}  // namespace frit::aten
