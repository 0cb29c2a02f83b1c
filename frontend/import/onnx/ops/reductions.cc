// Reductions, running totals, sorting and softmax.

#include "frit/frontend/import/onnx/node.h"

namespace frit::onnx_import {
namespace {

using Reducer = Value (*)(Value x, const Ints& axes, bool keep_dims);

void DefineReduction(std::string_view op_type, Reducer reduce) {
  DefineMany(op_type, [reduce](const Node& node) {
    const Value x = node.in(0);
    const Ints given = node.StaticInts(1, "axes").value_or(Ints());
    const bool takes_all = given.empty() && !node["noop_with_empty_axes"].boolean();
    const Ints axes = takes_all ? Iota(x.rank()) : aten::AxesOf(x, given);
    return Items{
        Cast(reduce(IsHalf(x.dtype()) ? aten::Widen(x) : x, axes, node["keepdims"].boolean()),
             x.dtype())};
  });
}

Value LogSumExp(Value x, const Ints& axes, bool keep_dims) {
  if (axes.empty()) return x;
  return Call(x.module(), "aten.logsumexp.default", {AsFloat(x), axes, keep_dims});
}

Value PositionOfExtreme(const Node& node) {
  const int64_t axis = node.Axis(node.in(0).rank());
  const bool takes_last = node["select_last_index"].boolean();
  const Value x = takes_last ? aten::Flip(node.in(0), {axis}) : node.in(0);
  const Value position = node.Call(node.op_type == "ArgMax" ? "argmax.default" : "argmin.default",
                                   {x, axis, node["keepdims"].boolean()});
  return takes_last ? x.dim(axis) - 1 - position : position;
}

Value RunningTotal(const Node& node) {
  const bool is_sum = node.op_type == "CumSum";
  const int64_t axis = NormalizeAxis(node.StaticInt(1), node.in(0).rank());
  const Ints flipped = node["reverse"].boolean() ? Ints{axis} : Ints();
  Value x = aten::Flip(node.in(0), flipped);
  if (node["exclusive"].boolean() && x.dim(axis) > 0) {
    const Ints none(x.rank(), 0);
    x = aten::PadOrCrop(x, aten::Spliced(none, axis, axis + 1, {1}),
                        aten::Spliced(none, axis, axis + 1, {-1}), is_sum ? 0 : 1);
  }
  return aten::Flip(node.Call(is_sum ? "cumsum.default" : "cumprod.default", {x, axis, x.dtype()}),
                    flipped);
}

// Each round doubles how many elements a total covers.
Value RunningLogSumExp(const Node& node) {
  Value x = aten::Widen(node.in(0));
  const int64_t axis = node.Axis(x.rank());
  const Size length = x.dim(axis);
  for (int64_t reach = 1; reach < length; reach *= 2) {
    const Value totals = node.Call(
        "logaddexp.default",
        {aten::Narrow(x, axis, 0, length - reach), aten::Narrow(x, axis, reach, length - reach)});
    x = aten::Join({aten::Narrow(x, axis, 0, reach), totals}, axis);
  }
  return Cast(x, node.in(0).dtype());
}

Items TopK(const Node& node) {
  const Op& top = node.Create(
      "topk.default", {node.in(0), node.SizeIn(1), node["axis"], node["largest"].boolean()});
  return {top.result(0), top.result(1)};
}

// The maximum's term, which is 1, is left out of the sum, where it would round a small loss away.
Value LogSoftmax(const Node& node) {
  const Value x = aten::Widen(aten::RequireFloat(node.in(0)));
  const Ints axes = {node.Axis(x.rank())};
  const Value shifted = x - aten::ReduceOver(ScalarOp::kMax, x, axes, kKeepDims);
  const Value is_largest = Equal(shifted, 0);
  const Value ties = aten::Sum(Cast(is_largest, x.dtype()), axes, kKeepDims) - 1;
  const Value others = aten::Sum(Select(is_largest, 0, Exp(shifted)), axes, kKeepDims);
  return Cast(shifted - aten::Log1p(others + ties), node.in(0).dtype());
}

Value Hardmax(const Node& node) {
  const Value x = node.in(0);
  const int64_t axis = node.Axis(x.rank());
  if (x.is_empty()) return x;
  return Cast(Equal(aten::Positions(x, axis), node.Call("argmax.default", {x, axis, true})),
              x.dtype());
}

const bool kRegistered = [] {
  using aten::Sum;
  DefineReduction("ReduceSum", Sum);
  DefineReduction("ReduceMean", [](Value x, const Ints& axes, bool keep) {
    return aten::Mean(IsFloat(x.dtype()) ? x : Cast(x, DType::kI64), axes, keep);
  });
  DefineReduction("ReduceProd", [](Value x, const Ints& axes, bool keep) {
    return aten::ReduceOver(ScalarOp::kMultiply, x, axes, keep);
  });
  DefineReduction("ReduceL1",
                  [](Value x, const Ints& axes, bool keep) { return Sum(Abs(x), axes, keep); });
  DefineReduction("ReduceL2", [](Value x, const Ints& axes, bool keep) {
    return Sqrt(Sum(aten::Power(AsFloat(x), 2), axes, keep));
  });
  DefineReduction("ReduceSumSquare",
                  [](Value x, const Ints& axes, bool keep) { return Sum(x * x, axes, keep); });
  DefineReduction("ReduceLogSum", [](Value x, const Ints& axes, bool keep) {
    return Log(AsFloat(Sum(x, axes, keep)));
  });
  DefineReduction("ReduceLogSumExp", LogSumExp);
  DefineReduction("ReduceMax", [](Value x, const Ints& axes, bool keep) {
    return aten::ReduceOver(ScalarOp::kMax, x, axes, keep);
  });
  DefineReduction("ReduceMin", [](Value x, const Ints& axes, bool keep) {
    return aten::ReduceOver(ScalarOp::kMin, x, axes, keep);
  });
  Define("ArgMax ArgMin", PositionOfExtreme);
  Define("CumSum CumProd", RunningTotal);
  Define("LogCumSumExp", RunningLogSumExp);
  DefineMany("TopK", TopK);
  Define("Softmax",
         [](const Node& node) { return node.Call("softmax.int", {node.in(0), node["axis"]}); });
  Define("LogSoftmax", LogSoftmax);
  Define("Hardmax", Hardmax);
  Define("Det", [](const Node& node) {
    return Cast(node.Call("linalg_det.default", {aten::Widen(node.in(0))}), node.in(0).dtype());
  });
  return true;
}();

}  // namespace
}  // namespace frit::onnx_import
