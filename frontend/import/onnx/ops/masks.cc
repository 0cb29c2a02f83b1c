// Ops whose results' shapes depend on data.

#include "frit/frontend/ops/masks.h"

#include <algorithm>

#include "frit/frontend/import/onnx/node.h"

namespace frit::onnx_import {
namespace {

bool IsAllSet(Value x) {
  const Op* cast = x.ProducerIf(kCast);
  const std::optional<Scalar> number = FillValueOf(cast != nullptr ? cast->operand(0) : x);
  return number && number->CastTo(x.dtype()).AsDouble() != 0;
}

Value PositionsIn(const Node& node, Value mask) {
  // Exporters write a range this way before opset 11.
  if (IsAllSet(mask)) return Arange(node.module, mask.numel());
  const std::optional<Tensor> known = node.known.Find(mask);
  if (!known) return aten::TruePositions(mask);
  const Floats elements = known->ToDoubles();
  Ints positions = Iota(std::ssize(elements));
  std::erase_if(positions, [&](int64_t position) { return elements[position] == 0; });
  return aten::IntsConstant(node.module, {std::ssize(positions)}, positions);
}

Value NonZero(const Node& node) {
  const Value x = node.in(0);
  const Value positions = PositionsIn(node, x);
  if (x.rank() == 0) return Fill(node.module, {0, positions.dim(0)}, 0, DType::kI64);
  return node.Call("stack.default", {aten::Unraveled(positions, x.sizes())});
}

// With the axis of the entries, which are the elements unless the node names one.
std::pair<Value, int64_t> EntriesOf(const Node& node) {
  if (node["axis"].is_none()) return {aten::Flatten(node.in(0)), 0};
  return {node.in(0), node.Axis(node.in(0).rank())};
}

Value Compress(const Node& node) {
  Require(node.in(1).rank() == 1, "the condition must be a vector, not ", node.in(1));
  const auto [x, axis] = EntriesOf(node);
  return aten::IndexSelect(x, axis, PositionsIn(node, node.in(1)));
}

Items Unique(const Node& node) {
  const auto [x, axis] = EntriesOf(node);
  const aten::Runs runs = aten::Runs::Find(aten::MoveAxes(x, axis, 0), /*sorts=*/true);
  Value firsts = runs.Firsts();
  Value numbers = runs.Numbers();
  Value lengths = runs.Lengths();
  if (!node["sorted"].boolean()) {
    const Value order = Argsort(firsts, 0, /*descending=*/false);
    firsts = Gather(firsts, {order}, {0});
    lengths = Gather(lengths, {order}, {0});
    numbers = Gather(Argsort(order, 0, /*descending=*/false), {numbers}, {0});
  }
  return {aten::IndexSelect(x, axis, firsts), firsts, numbers, lengths};
}

const bool kRegistered =
    (Define("NonZero", NonZero), Define("Compress", Compress), DefineMany("Unique", Unique), true);

}  // namespace
}  // namespace frit::onnx_import
