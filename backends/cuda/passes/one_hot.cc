// A loss's gradient compares each class with the target. These keep that from costing a pass over
// all the classes.

#include "frit/backends/gemm/rewriting.h"
#include "frit/ir/primitives/views.h"
#include "frit/passes/support.h"

namespace frit::cuda {
namespace {

using gemm::Unbroadcast;

// `axis` counts from the end, as broadcasting does.
bool IsConstantAlong(Value x, int64_t axis) { return x.rank() < -axis || Same(x.dim(axis), 1); }

bool CountsAlong(Value x, int64_t axis, const Size& size) {
  if (x.rank() < -axis || !Same(x.dim(axis), size) || !Same(x.numel(), size)) return false;
  while (const Op* reshape = x.ProducerIf(kReshape)) x = reshape->operand(0);
  return x.ProducerIf(kArange) != nullptr;
}

// The sum over i of (i == target ? term : 0).
bool SumOneHot(Op& sum, Rewriter& rewriter) {
  if (!sum.Is(kReduceSum) || AxesOf(sum).size() != 1) return false;
  const Value x = sum.operand(0);
  const int64_t axis = AxesOf(sum)[0] - x.rank();
  const Op* cast = x.ProducerIf(kCast);
  const Op* select = (cast != nullptr ? cast->operand(0) : x).ProducerIf(kSelect);
  const Op* equal = select != nullptr ? select->operand(0).ProducerIf("equal") : nullptr;
  if (equal == nullptr || Same(x.dim(axis), 1) ||
      FillValueOf(select->operand(2)).value_or(1).AsDouble() != 0)
    return false;
  const Value term = Unbroadcast(select->operand(1));
  for (int side : {0, 1}) {
    const Value target = Unbroadcast(equal->operand(1 - side));
    if (!CountsAlong(Unbroadcast(equal->operand(side)), axis, x.dim(axis)) ||
        !IsConstantAlong(target, axis) || !IsConstantAlong(term, axis))
      continue;
    Sizes rows = x.sizes();
    rows.end()[axis] = 1;
    const Value is_class =
        GreaterEqual(target, 0) & Less(target, SizeValue(sum.module(), x.dim(axis)));
    const Value picked = Cast(Select(is_class, term, 0), x.dtype());
    // A sum of one term, which keeps the op's dtype and its sign of zero.
    rewriter.Replace(sum,
                     passes::Recreate(sum, {BroadcastTo(picked, rows)}, sum.module()).result());
    return true;
  }
  return false;
}

bool UnfoldCounting(Op& constant, Rewriter& rewriter) {
  // A shorter list stays in the nearest cache.
  constexpr int64_t kLeastCount = 4096;
  if (!constant.Is(kConstant) || constant.result().dtype() != DType::kI64) return false;
  const Tensor& data = DataOf(constant);
  if (data.num_elements() < kLeastCount) return false;
  for (int64_t index = 0; index < data.num_elements(); ++index) {
    if (data.data<int64_t>()[index] != index) return false;
  }
  rewriter.Replace(constant, Reshape(Arange(constant.module(), data.num_elements()), data.shape()));
  return true;
}

const bool kRegistered[] = {
    passes::RegisterRule("OneHotSums", passes::PassKind::kProgram,
                         "Replaces a sum in which one term is picked by that term.", SumOneHot),
    passes::RegisterRule(
        "UnfoldCounting", passes::PassKind::kGraph,
        "Turns a long constant 0, 1, 2, ... back into an arange, which needs no memory.",
        UnfoldCounting),
};

}  // namespace
}  // namespace frit::cuda
