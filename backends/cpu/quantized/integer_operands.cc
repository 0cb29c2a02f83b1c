#include "frit/backends/cpu/quantized/integer_operands.h"

#include "frit/backends/cpu/packed/convolution.h"
#include "frit/backends/cpu/packed/product.h"

namespace frit::cpu::quantized {
namespace {

IntegerEpilogue::Steps InFloats(const IntegerLayer::Steps& steps) {
  const auto number = [](Scalar scalar) { return static_cast<float>(scalar.AsDouble()); };
  return {number(steps.scale), number(1 / steps.scale), number(steps.zero),
          number(Scalar::Lowest(steps.dtype)), number(Scalar::Highest(steps.dtype))};
}

packed::Patches PatchesOf(const IntegerLayer& layer, Value result) {
  const Value x = layer.x;
  if (!layer.is_convolution()) {
    return {{}, {.image = x.size(0), .result = x.size(0)}, x.size(1), x.size(1), x.num_elements()};
  }
  return {packed::SlideOf(layer.window, 0, x, result), packed::SlideOf(layer.window, 1, x, result),
          x.size(3), layer.weight.size(3), x.num_elements()};
}

}  // namespace

IntegerOperands::IntegerOperands(const IntegerLayer& layer, Value result, hlir::BuiltKernel& built)
    : images_{.patches = PatchesOf(layer, result),
              .flip = IsSigned(layer.x.dtype()) ? uint8_t{128} : uint8_t{0}},
      epilogue_{.rounds = layer.rounding.has_value(),
                .rounding = InFloats(layer.rounding.value_or(IntegerLayer::Steps())),
                .residual_dtype = layer.residual_steps.dtype,
                .residual_steps = InFloats(layer.residual_steps),
                .activation = layer.activation,
                .gives_bytes = layer.result_steps.has_value(),
                .result_steps = InFloats(layer.result_steps.value_or(IntegerLayer::Steps())),
                .row_stride = result.size(-1)},
      rows_(result.num_elements() / result.size(-1)),
      result_width_(ByteWidth(result.dtype())) {
  built.reads = {layer.x};
  built.writes = {result};
  const auto read = [&](Value value) { return packed::AddRead(value, built); };
  const bool zero_varies = layer.x_zero.Is<Value>();
  if (!zero_varies) images_.zero = static_cast<uint8_t>(layer.x_zero.integer());
  slots_ = {read(zero_varies ? layer.x_zero.value() : Value()),
            read(layer.weight_zero),
            read(layer.offsets),
            read(layer.scale),
            read(layer.x_scale),
            read(layer.bias),
            read(layer.residual)};
  epilogue_.only_rescales = epilogue_.gives_bytes && layer.scale && !layer.x_scale &&
                            (layer.residual ? !IsFloat(layer.residual.dtype()) : !layer.rounding);
  weight_slot_ = std::ssize(built.reads);
}

ByteImages IntegerOperands::ImagesIn(std::byte* const* buffers) const {
  ByteImages images = images_;
  images.data = reinterpret_cast<const uint8_t*>(buffers[0]);
  if (slots_.x_zero >= 0) images.zero = static_cast<uint8_t>(*buffers[slots_.x_zero]);
  images.zero ^= images.flip;
  return images;
}

IntegerEpilogue IntegerOperands::EpilogueIn(std::byte* const* buffers, int64_t row,
                                            int64_t column) const {
  IntegerEpilogue epilogue = epilogue_;
  const auto point = [&]<typename T>(const T*& at, int slot, int64_t offset) {
    if (slot >= 0) at = reinterpret_cast<const T*>(buffers[slot]) + offset;
  };
  const int64_t corner = row * epilogue.row_stride + column;
  point(epilogue.weight_zero, slots_.weight_zero, column);
  point(epilogue.offsets, slots_.offsets, column);
  point(epilogue.scale, slots_.scale, column);
  point(epilogue.bias, slots_.bias, column);
  point(epilogue.residual, slots_.residual, corner * (IsFloat(epilogue.residual_dtype) ? 4 : 1));
  if (slots_.x_scale >= 0)
    epilogue.x_scale = *reinterpret_cast<const float*>(buffers[slots_.x_scale]);
  epilogue.out = buffers[weight_slot_ + 1] + corner * result_width_;
  return epilogue;
}

}  // namespace frit::cpu::quantized
