// Matrix products and norms.

#include "frit/frontend/import/onnx/node.h"

namespace frit::onnx_import {
namespace {

using aten::Range;
using aten::Widen;

Value Gemm(const Node& node) {
  const auto factor = [&](size_t index, const char* transposes) {
    return node[transposes].boolean() ? SwapAxes(node.in(index), 0, 1) : node.in(index);
  };
  const Value a = factor(0, "transA");
  const Value b = factor(1, "transB");
  if (node.optional(2)) {
    return node.Call("addmm.default", {node.in(2), a, b, node["beta"], node["alpha"]});
  }
  return aten::Scaled(node.Call("mm.default", {a, b}), node["alpha"].scalar());
}

// Such as a scale, whose dtype may differ from the input's.
Value Coefficient(const Node& node, size_t index) {
  return node.optional(index) ? Cast(node.in(index), aten::OpMath(node.in(0).dtype())) : Value();
}

Items BatchNorm(const Node& node) {
  const Value x = node.in(0);
  Require(x.rank() >= 1, "needs a batch, not ", x.type());
  // With no channel axis, there is one channel.
  const Value image = x.rank() == 1 ? aten::Unsqueeze(x, 1) : x;
  if (node["training_mode"].is_none() || !node["training_mode"].boolean()) {
    return {
        Reshape(node.Call("batch_norm.default", {image, node.in(1), node.in(2), node.in(3),
                                                 node.in(4), false, 0.0, node["epsilon"], false}),
                x.shape())};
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
  return {Reshape(Cast(batch.result() * by_channel(1) + by_channel(2), x.dtype()), x.shape()),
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

Value InstanceNorm(const Node& node) {
  return node.Call("instance_norm.default", {node.in(0), node.in(1), node.in(2), Value(), Value(),
                                             true, 0.0, node["epsilon"], false});
}

Value LpNorm(const Node& node) {
  const Value x = Widen(node.in(0));
  const Value norm = aten::VectorNorm(x, node["p"].real(), {node.Axis(x.rank())}, kKeepDims);
  return Cast(Select(Equal(norm, 0), 0, x / norm), node.in(0).dtype());
}

Value LocalResponseNorm(const Node& node) {
  const Value x = Widen(node.in(0));
  const int64_t size = node["size"].integer();
  Require(x.rank() >= 2 && size >= 1, "cannot take ", size, " channels of ", x.type());
  const Shape planes = {x.size(0), 1, x.size(1), aten::CountOver(x, Range(2, x.rank()))};
  const Value sums =
      Pool2d(ScalarOp::kAdd, Reshape(x * x, planes),
             {.size = {size, 1}, .pad_before = {(size - 1) / 2, 0}, .pad_after = {size / 2, 0}});
  const Value base = Reshape(sums, x.shape()) * (node["alpha"].real() / size) + node["bias"].real();
  return Cast(x / aten::Power(base, node["beta"].scalar()), node.in(0).dtype());
}

const bool kRegistered = [] {
  Define("MatMul",
         [](const Node& node) { return node.Call("matmul.default", {node.in(0), node.in(1)}); });
  Define("Gemm", Gemm);
  Define("Einsum", [](const Node& node) {
    return node.Call("einsum.default", {node["equation"], node.tensors()});
  });
  DefineMany("BatchNormalization", BatchNorm);
  DefineMany("LayerNormalization", LayerNorm);
  Define("InstanceNormalization", InstanceNorm);
  Define("LpNormalization", LpNorm);
  Define("LRN", LocalResponseNorm);
  return true;
}();

}  // namespace
}  // namespace frit::onnx_import
