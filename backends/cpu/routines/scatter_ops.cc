#include "frit/backends/cpu/routines/scatter_ops.h"

#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::cpu::routines {
namespace {

Value WholeOrRepeated(Value x, const Sizes& shape) {
  Require(Same(x.numel(), 1) || x.sizes() == shape, x, " must be whole or have one element");
  return BroadcastTo(x, shape);
}

Values DecomposeAlong(const Op& op) {
  const Sizes shape = UpdatedSizes(op);
  const Value index = op["index"].value();
  const int64_t axis = op["axis"].integer();
  const auto after_axis = [&](const Sizes& sizes) {
    return NumElements(Sizes(sizes.begin() + axis + 1, sizes.end()));
  };
  Require(Same(after_axis(index.sizes()), 1) || after_axis(index.sizes()) == after_axis(shape),
          "the index must broadcast along all of the last axes or none");
  Values indices;
  for (int64_t other = 0; other < index.rank(); ++other) {
    Sizes along(index.rank(), 1);
    along[other] = shape[other];
    indices.push_back(BroadcastTo(
        other == axis ? index : Reshape(Arange(op.module(), shape[other]), along), shape));
  }
  return {Call(op.module(), kScatter,
               {WholeOrRepeated(op["x"].value(), op["shape"].sizes()), indices, Iota(index.rank()),
                WholeOrRepeated(op["updates"].value(), shape), op["combine"]})};
}

Values DecomposeGathered(const Op& op) {
  Value updates = Call(op.module(), kGather, {op["table"], Values{op["sources"].value()}, Ints{0}});
  if (AddsHalves(op, updates.dtype())) updates = Cast(updates, DType::kF32);
  Require(op["axes"].ints() == Ints{0} && op["sources"].value().sizes() == op.operand(1).sizes(),
          "it moves rows, and needs one source for each");
  return {
      Call(op.module(), kScatter, {op["x"], op["indices"], op["axes"], updates, op["combine"]})};
}

const bool kRegistered[] = {
    RegisterOp({.schema = "scatter_along(Tensor x, Tensor index, Tensor updates, int axis, "
                          "int[] shape, str combine='assign')",
                .decompose = DecomposeAlong}),
    RegisterOp({.schema = "scatter_gathered(Tensor x, Tensor[] indices, Tensor table, "
                          "Tensor sources, int[] axes, str combine='assign')",
                .decompose = DecomposeGathered}),
};

}  // namespace

Sizes UpdatedSizes(const Op& scatter_along) {
  const Value index = scatter_along["index"].value();
  const int64_t axis = scatter_along["axis"].integer();
  Sizes shape = scatter_along["shape"].sizes();
  Require(index.rank() == std::ssize(shape) && axis >= 0 && axis < index.rank(), "the index ",
          index, " and axis ", axis, " do not fit ", ToString(shape));
  shape[axis] = index.dim(axis);
  return shape;
}

bool AddsHalves(const Op& scatter, DType of_table) {
  return IsHalf(of_table) && scatter["x"].value().dtype() == DType::kF32 &&
         scatter["combine"].string() == "add";
}

ScalarOp CombinerNamed(std::string_view combine) {
  return combine == "add"   ? ScalarOp::kAdd
         : combine == "mul" ? ScalarOp::kMultiply
         : combine == "max" ? ScalarOp::kMax
         : combine == "min" ? ScalarOp::kMin
                            : ScalarOp::kNone;
}

}  // namespace frit::cpu::routines
