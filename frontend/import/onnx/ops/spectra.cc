// Fourier transforms. A signal's last axis has a real number, or the two parts of a complex one.

#include <cmath>

#include "frit/frontend/import/onnx/node.h"
#include "frit/frontend/ops/fourier.h"

namespace frit::onnx_import {
namespace {

bool IsReal(Value signal) {
  Require(signal.rank() >= 2 && (signal.dim(-1) == 1 || signal.dim(-1) == 2),
          "needs a last axis of one or two, not ", signal);
  return signal.dim(-1) == 1;
}

Value AsPairs(Value signal) { return aten::Resized(signal, signal.rank() - 1, 2); }

Value Forward(Value signal, int64_t axis, bool is_one_sided) {
  if (!is_one_sided) return aten::Fourier(AsPairs(signal), axis, /*inverse=*/false);
  Require(IsReal(signal), "a one-sided transform needs real numbers");
  return aten::RealFourier(aten::Squeezed(signal, signal.rank() - 1), axis);
}

Value Dft(const Node& node) {
  const Value x = node.in(0);
  IsReal(x);
  const int64_t given = node.opset < 20    ? node["axis"].integer()
                        : node.optional(2) ? node.StaticInt(2)
                                           : -2;
  const int64_t axis = NormalizeAxis(given, x.rank());
  Require(axis < x.rank() - 1, "cannot transform the axis of the parts");
  const bool is_one_sided = node["onesided"].boolean();
  const bool is_inverse = node["inverse"].boolean();
  const Size length = node.optional(1)             ? node.SizeIn(1)
                      : is_one_sided && is_inverse ? 2 * (x.dim(axis) - 1)
                                                   : x.dim(axis);
  if (!is_inverse)
    return Cast(Forward(aten::Resized(x, axis, length), axis, is_one_sided), x.dtype());
  const Value sums =
      is_one_sided
          ? aten::Unsqueeze(aten::InverseRealFourier(AsPairs(x), axis, length), x.rank() - 1)
          : aten::Fourier(aten::Resized(AsPairs(x), axis, length), axis, /*inverse=*/true);
  return Cast(sums / length, x.dtype());
}

Value Stft(const Node& node) {
  // PyTorch's exporter leaves out the last axis.
  const Value x = node.in(0).rank() == 2 ? aten::Unsqueeze(node.in(0), 2) : node.in(0);
  Require(x.rank() == 3, "needs a batch of signals, not ", x);
  IsReal(x);
  const Value window = node.optional(2);
  const Size length = node.optional(3) ? node.SizeIn(3) : window ? window.dim(0) : x.dim(1);
  Value frames = SwapAxes(node.Call("unfold.default", {x, 1, length, node.StaticInt(1)}), 2, 3);
  if (window) frames = frames * Reshape(window, {length, 1});
  return Cast(Forward(frames, 2, node["onesided"].boolean()), x.dtype());
}

// Triangles whose corners are whole bins, evenly spaced in mels.
Value MelWeightMatrix(const Node& node) {
  const Size count = node.SizeIn(0);
  const Size length = node.SizeIn(1);
  const auto real = [&](size_t index) { return Cast(Reshape(node.in(index), {}), DType::kF64); };
  const Value low = aten::Log1p(real(3) / 700);
  const Value mels = low + (aten::Log1p(real(4) / 700) - low) *
                               Cast(Arange(node.module, count + 2), DType::kF64) / (count + 2);
  const Value corners = Floor(700 * Unary(ScalarOp::kExpm1, mels) * (length + 1) / real(2));
  const auto corner = [&](int which) { return aten::Narrow(corners, 0, which, count); };
  const Value bins = aten::Unsqueeze(Cast(Arange(node.module, length / 2 + 1), DType::kF64), 1);
  const Value foot = Select(Less(bins, corner(1)), corner(0), corner(2));
  const Value slope = Select(Equal(foot, corner(1)), 0, Max((bins - foot) / (corner(1) - foot), 0));
  return Cast(Select(Equal(bins, corner(1)), 1, slope),
              DTypeOfCode(node["output_datatype"].integer()));
}

const bool kRegistered =
    (Define("DFT", Dft), Define("STFT", Stft), Define("MelWeightMatrix", MelWeightMatrix), true);

}  // namespace
}  // namespace frit::onnx_import
