// Matrix products and norms.

#include <cmath>

#include "frit/frontend/import/onnx/node.h"

namespace frit::onnx_import {
namespace {

using aten::Range;
using aten::Widen;

Value Gemm(const Node& node) {
  Require(node.in(0).rank() >= 1 && node.in(1).rank() == 2, "cannot multiply ", node.in(0), " by ",
          node.in(1));
  const auto is_whole = [&](const char* name) { return std::fmod(node[name].real(), 1) == 0; };
  if (!IsFloat(node.in(0).dtype()) && !(is_whole("alpha") && is_whole("beta"))) {
    Node real = node;
    for (Item& input : real.inputs) input = input.tensor ? AsFloat(input.tensor) : Value();
    return Cast(Gemm(real), node.in(0).dtype());
  }
  const auto factor = [&](size_t index, const char* transposes) {
    const Value x = node.in(index);
    return node[transposes].boolean() && x.rank() > 1 ? SwapAxes(x, -2, -1) : x;
  };
  const Value a = factor(0, "transA");
  const Value b = factor(1, "transB");
  if (node.optional(2) && a.rank() == 2) {
    return node.Call("addmm.default", {node.in(2), a, b, node["beta"], node["alpha"]});
  }
  const Value y = aten::Scaled(node.Call("matmul.default", {a, b}), node["alpha"].scalar());
  if (!node.optional(2) || node["beta"].real() == 0) return y;
  return y + BroadcastTo(aten::Scaled(node.in(2), node["beta"].scalar()), y.sizes());
}

// Each row is multiplied by the matrices that it picks.
Value GroupedMatmul(const Node& node) {
  const Value x = node.in(0);
  const Value groups = Cast(node.in(2), DType::kI64);
  Require(
      x.rank() == 2 && node.in(1).rank() == 3 && groups.rank() == 2 && groups.dim(0) == x.dim(0),
      "weights ", node.in(1), " and groups ", groups, " do not fit ", x);
  const Value rows = Reshape(x, {x.dim(0), 1, 1, x.dim(1)});
  const Value products =
      Matmul(rows, aten::IndexSelect(node.in(1), 0, groups), false, node["transB"].boolean());
  const Value y = Reshape(products, {x.dim(0), groups.dim(1), products.dim(3)});
  return node.optional(3) ? y + aten::IndexSelect(node.in(3), 0, groups) : y;
}

// Such as a scale, whose dtype may differ from the input's.
Value Coefficient(const Node& node, size_t index) {
  return node.optional(index) ? Cast(node.in(index), aten::OpMath(node.in(0).dtype())) : Value();
}

Items BatchNorm(const Node& node) {
  const Value x = node.in(0);
  Require(x.rank() >= 1, "needs a batch, not ", x);
  // With no channel axis, there is one channel.
  const Value image = x.rank() == 1 ? aten::Unsqueeze(x, 1) : x;
  if (!node["training_mode"].boolean()) {
    return {
        Reshape(node.Call("batch_norm.default", {image, node.in(1), node.in(2), node.in(3),
                                                 node.in(4), false, 0.0, node["epsilon"], false}),
                x.sizes())};
  }
  const Op& batch = node.Create(
      "standardize", {Widen(image), aten::OtherAxes({1}, image.rank()), node["epsilon"]});
  const auto by_channel = [&](size_t index) {
    return aten::Along(Coefficient(node, index), 1, image.rank());
  };
  // Unlike PyTorch, ONNX keeps the biased variance.
  const auto updated = [&](size_t running, int observed) {
    const double momentum = node["momentum"].real();
    return Cast(Coefficient(node, running) * momentum +
                    aten::Flatten(batch.result(observed)) * (1 - momentum),
                node.in(running).dtype());
  };
  return {Reshape(Cast(batch.result() * by_channel(1) + by_channel(2), x.dtype()), x.sizes()),
          updated(3, 1), updated(4, 2)};
}

Items LayerNorm(const Node& node) {
  const Value x = node.in(0);
  const Op& y =
      node.Create("standardize", {Widen(x), Range(node.Axis(x.rank()), x.rank()), node["epsilon"]});
  Value scaled = y.result() * Coefficient(node, 1);
  if (node.optional(2)) scaled = scaled + Coefficient(node, 2);
  const DType stashed = DTypeOfCode(node["stash_type"].integer());
  return {Cast(scaled, x.dtype()), Cast(y.result(1), stashed), Cast(y.result(3), stashed)};
}

// The result has the dtype of the scale.
Value RmsNorm(const Node& node) {
  const Value x = Widen(node.in(0));
  const Value scale = node.in(1);
  const Sizes last = aten::Spliced(x.sizes(), 0, node.Axis(x.rank()), {});
  return Cast(node.Call("rms_norm.default", {x, last, Value(), node["epsilon"]}), scale.dtype()) *
         scale;
}

// ONNX's own function bodies for this op and the next subtract two squares, which loses a small
// variance. So they are not used.
Value GroupNorm(const Node& node) {
  const Value x = node.in(0);
  const int64_t groups = node["num_groups"].integer();
  Require(x.rank() >= 2 && groups >= 1 && x.dim(1) % groups == 0, "cannot take ", groups,
          " groups from ", x);
  // Opset 18 has one for each group.
  const auto by_channel = [&](size_t index) {
    Require(node.in(index).rank() == 1, "input ", index, " must be a vector");
    return aten::RepeatEach(node.in(index), 0, node.opset < 21 ? x.dim(1) / groups : 1);
  };
  return node.Call("group_norm.default",
                   {x, groups, by_channel(1), by_channel(2), node["epsilon"]});
}

Value MeanVarianceNorm(const Node& node) {
  const Value x = Widen(node.in(0));
  const Ints axes = aten::ReducedAxes(x, node["axes"]);
  const Value centred = x - aten::Mean(x, axes, kKeepDims);
  const Value deviation = Sqrt(aten::Mean(centred * centred, axes, kKeepDims));
  return Cast(centred / (deviation + node["epsilon"].real()), node.in(0).dtype());
}

Value InstanceNorm(const Node& node) {
  return node.Call("instance_norm.default", {node.in(0), node.in(1), node.in(2), Value(), Value(),
                                             true, 0.0, node["epsilon"], false});
}

Value LpNorm(const Node& node) {
  const Value wide = Widen(node.in(0));
  const Ints axes = {node.Axis(wide.rank())};
  // Scaled first, so that no square overflows or underflows.
  const Value largest = aten::ReduceOver(ScalarOp::kMax, Abs(wide), axes, kKeepDims);
  const Value x = wide / Select(Less(largest, aten::kInfinity), largest, 1);
  const Value y = x / aten::VectorNorm(x, node["p"].real(), axes, kKeepDims);
  return Cast(Select(Equal(largest, 0), 0, y), node.in(0).dtype());
}

Value LocalResponseNorm(const Node& node) {
  const Value x = Widen(node.in(0));
  const int64_t size = node["size"].integer();
  Require(x.rank() >= 2 && size >= 1, "cannot take ", size, " channels of ", x);
  const Sizes planes = {x.dim(0), 1, x.dim(1), aten::CountOver(x, Range(2, x.rank()))};
  const Value sums =
      Pool2d(ScalarOp::kAdd, Reshape(x * x, planes),
             {.size = {size, 1}, .pad_before = {(size - 1) / 2, 0}, .pad_after = {size / 2, 0}});
  const Value base = Reshape(sums, x.sizes()) * (node["alpha"].real() / size) + node["bias"].real();
  return Cast(x / aten::Power(base, node["beta"].scalar()), node.in(0).dtype());
}

const bool kRegistered = [] {
  Define("MatMul",
         [](const Node& node) { return node.Call("matmul.default", {node.in(0), node.in(1)}); });
  Define("Gemm", Gemm);
  Define("GroupedMatMul", GroupedMatmul);
  Define("Einsum", [](const Node& node) {
    return node.Call("einsum.default", {node["equation"], node.tensors()});
  });
  DefineMany("BatchNormalization", BatchNorm);
  DefineMany("LayerNormalization", LayerNorm);
  Define("RMSNormalization", RmsNorm);
  Define("GroupNormalization", GroupNorm);
  Define("MeanVarianceNormalization", MeanVarianceNorm);
  Define("InstanceNormalization", InstanceNorm);
  Define("LpNormalization", LpNorm);
  Define("LRN", LocalResponseNorm);
  return true;
}();

}  // namespace
}  // namespace frit::onnx_import
