// Ops that pick or place elements by indices.

#include <algorithm>

#include "frit/frontend/import/onnx/node.h"

namespace frit::onnx_import {
namespace {

using aten::Spliced;

Value Gathered(const Node& node) {
  const Value x = node.in(0);
  const int64_t axis = node.Axis(x.rank());
  const Value indices = node.in(1);
  if (node.NumberIn(1) || (IsOneNumber(indices) && node.known_sizes.FollowsFromSizes(indices))) {
    return Reshape(node.Call("select.int", {x, axis, node.SizeIn(1)}),
                   Spliced(x.sizes(), axis, axis + 1, indices.sizes()));
  }
  return aten::IndexSelect(x, axis, Wrapped(indices, x.dim(axis)));
}

Value GatheredElements(const Node& node) {
  const int64_t axis = node.Axis(node.in(0).rank());
  return node.Call("gather.default", {node.in(0), axis, Wrapped(node.in(1), node.in(0).dim(axis))});
}

// The last axis of `indices` has one for each axis of x after the first `batch`, which they share.
Values IndexTuples(Value x, Value indices, int64_t batch) {
  const int64_t last = indices.rank() - 1;
  Require(batch >= 0 && batch <= last && batch + indices.size(last) <= x.rank(), "indices ",
          indices, " do not fit ", x);
  const Sizes shape = Spliced(indices.sizes(), last, last + 1, {});
  Values tuples;
  for (int64_t axis = 0; axis < batch; ++axis) {
    tuples.push_back(aten::Along(Arange(x.module(), shape[axis]), axis, last));
  }
  for (int64_t index = 0; index < indices.size(last); ++index) {
    tuples.push_back(
        Wrapped(Reshape(aten::Narrow(indices, last, index, 1), shape), x.dim(batch + index)));
  }
  return tuples;
}

Value GatheredTuples(const Node& node) {
  const Values tuples = IndexTuples(node.in(0), node.in(1), node["batch_dims"].integer());
  return Gather(node.in(0), tuples, Iota(std::ssize(tuples)));
}

Value Scattered(const Node& node, const Values& indices) {
  const Value x = node.in(0);
  const Value updates = node.in(2);
  const Ints axes = Iota(std::ssize(indices));
  const std::string reduction = node["reduction"].is_none() ? "none" : node["reduction"].string();
  if (reduction != "mean") {
    return Scatter(x, indices, axes, updates, reduction == "none" ? "assign" : reduction);
  }
  const DType wide = IsFloat(x.dtype()) ? aten::OpMath(x.dtype()) : DType::kI64;
  const Value sums = Scatter(Cast(x, wide), indices, axes, Cast(updates, wide), "add");
  const Value counts = Scatter(Fill(node.module, x.sizes(), 1, wide), indices, axes,
                               Fill(node.module, updates.sizes(), 1, wide), "add");
  return Cast(IsFloat(wide) ? sums / counts : node.Call("floor_divide.default", {sums, counts}),
              x.dtype());
}

Value ScatteredElements(const Node& node) {
  const Value x = node.in(0);
  const int64_t axis = node.Axis(x.rank());
  return Scattered(node, aten::IndicesAlong(axis, Wrapped(node.in(1), x.dim(axis))));
}

Value ScatteredTuples(const Node& node) {
  if (node.in(1).dim(-1) > 0) return Scattered(node, IndexTuples(node.in(0), node.in(1), 0));
  // An empty tuple names the whole tensor.
  Node whole = node;
  whole.inputs[0] = aten::Unsqueeze(node.in(0), 0);
  const Sizes shape = Spliced(node.in(1).sizes(), node.in(1).rank() - 1, node.in(1).rank(), {});
  return Reshape(Scattered(whole, {Fill(node.module, shape, 0, DType::kI64)}), node.in(0).sizes());
}

// Writes a few positions of a key-value cache. Each batch entry has its own starting position.
Value UpdatedCache(const Node& node) {
  const Value cache = node.in(0);
  const Value update = node.in(1);
  const int64_t axis = node.Axis(cache.rank());
  Require(axis > 0 && update.rank() == cache.rank(), "cannot write ", update, " to ", cache);
  Value positions = aten::Unsqueeze(Arange(node.module, update.dim(axis)), 0);
  if (node.optional(2)) positions = positions + aten::Along(node.in(2), 0, 2);
  if (node["mode"].string() == "circular") positions = positions % cache.dim(axis);
  const Value batch = aten::Along(Arange(node.module, cache.dim(0)), 0, 2);
  return Scatter(cache, {batch, positions}, {0, axis}, aten::MoveAxes(update, axis, 1), "assign");
}

Value OneHot(const Node& node) {
  const Size depth = node.SizeIn(1);
  const int64_t rank = node.in(0).rank() + 1;
  const int64_t axis = node.Axis(rank);
  const Value indices = aten::Unsqueeze(Wrapped(Cast(node.in(0), DType::kI64), depth), axis);
  const auto value = [&](int64_t which) { return Reshape(SliceAxis(node.in(2), 0, which, 1), {}); };
  return Select(Equal(indices, aten::Along(Arange(node.module, depth), axis, rank)), value(1),
                value(0));
}

Value ReversedSequences(const Node& node) {
  const Value x = node.in(0);
  const int64_t time = NormalizeAxis(node["time_axis"].integer(), x.rank());
  const int64_t batch = NormalizeAxis(node["batch_axis"].integer(), x.rank());
  const Value lengths = aten::Along(node.in(1), batch, x.rank());
  const Value steps = aten::Positions(x, time);
  const Value sources = Select(Less(steps, lengths), lengths - 1 - steps, steps);
  return aten::TakeAlong(x, time, BroadcastTo(sources, x.sizes()));
}

const bool kRegistered = [] {
  Define("Gather", Gathered);
  Define("GatherElements", GatheredElements);
  Define("GatherND", GatheredTuples);
  Define("Scatter ScatterElements", ScatteredElements);
  Define("ScatterND", ScatteredTuples);
  Define("TensorScatter", UpdatedCache);
  Define("OneHot", OneHot);
  Define("ReverseSequence", ReversedSequences);
  return true;
}();

}  // namespace
}  // namespace frit::onnx_import
