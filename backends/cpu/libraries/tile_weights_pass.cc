#include "frit/ir/primitives/views.h"
#include "frit/passes/support.h"

namespace frit::cpu {
namespace {

// The outputs of the widest register tile.
constexpr int64_t kTileWidth = 64;

// The weight's axis that runs along the result's last one, or -1.
int64_t OutputAxis(const Op& op) {
  if (op.is_custom_call() || op.group() != kNoGroup) return -1;
  if (op.Is(kConv2d)) return WindowOf(op).channels_last && Conv2dOf(op).groups == 1 ? 0 : -1;
  if (!op.Is(kMatmul) || op.operand(1).rank() != 2) return -1;
  return MatmulOf(op).transpose_y ? 0 : 1;
}

// The views that restore the weight fuse into its product, where they are only index arithmetic.
bool TileWeight(Op& op, Rewriter& rewriter) {
  const int64_t axis = OutputAxis(op);
  if (axis < 0) return false;
  const Value weight = op.operand(1);
  Op* constant = weight.producer();
  if (constant == nullptr || !constant->Is(kConstant) || weight.num_uses() > 1 ||
      weight.size(axis) % kTileWidth != 0 || weight.num_elements() == 0) {
    return false;
  }
  Shape split = weight.shape();
  split[axis] /= kTileWidth;
  split.insert(split.begin() + axis + 1, kTileWidth);
  Ints order = Iota(weight.rank() + 1);
  std::erase_if(order, [&](int64_t other) { return other == axis || other == axis + 1; });
  order.insert(order.begin(), axis);
  order.push_back(axis + 1);
  const Tensor tiles =
      DataOf(*constant).CopyOfView(Permute(split, order), Permute(RowMajorStrides(split), order));
  const Value restored =
      Reshape(Transpose(Constant(op.module(), tiles), InversePermutation(order)), weight.shape());
  rewriter.Replace(op, passes::Recreate(op, {op.operand(0), restored}, op.module()).result());
  return true;
}

const bool kRegistered = passes::RegisterRule("TileWeights", passes::PassKind::kGraph,
                                              "Stores the constant weights of the CPU's generated "
                                              "products in the order in which they are read.",
                                              TileWeight);

}  // namespace
}  // namespace frit::cpu
