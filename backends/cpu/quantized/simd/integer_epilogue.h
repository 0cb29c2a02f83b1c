#pragma once

#include <cstddef>
#include <cstdint>

#include "frit/backends/cpu/packed/simd/epilogue.h"
#include "frit/backends/cpu/quantized/simd/x86.h"

// Turns the sums of an `IntegerLayer` into its results. The compiler may fuse no multiplication
// with an addition, since a last bit could move a result by a whole step.
namespace frit::cpu::quantized::FRIT_ISA {

// These two move the first `count` elements, and touch no other memory.
template <typename T>
FRIT_INLINE IntVector LoadSome(const T* from, int64_t count) {
  if (count < kLanes) [[unlikely]]
    return LoadFew(from, count);
  return sizeof(T) == 1 ? LoadBytes(from) : LoadLanes(from);
}

template <typename T>
FRIT_INLINE void StoreSome(IntVector x, T* to, int64_t count) {
  if (count >= kLanes) [[likely]]
    return sizeof(T) == 1 ? StoreBytes(x, to) : StoreLanes(x, to);
  StoreFew(x, to, count);
}

FRIT_INLINE IntVector SignExtended(IntVector bytes) { return (bytes << 24) >> 24; }

FRIT_INLINE bool Clamps(const Activation& activation) {
  return activation.kind == Activation::kRelu || activation.kind == Activation::kClamp;
}

// round(y·inverse) + zero, within the bounds. Adding 1.5·2^23 leaves no bits for a fraction.
struct Quantizer {
  FRIT_INLINE Quantizer Of(const IntegerEpilogue::Steps& steps) {
    return {Splat(steps.inverse), Splat(0x1.8p23f - steps.zero), Splat(steps.lowest),
            Splat(steps.highest)};
  }
  [[gnu::always_inline]] Vector operator()(Vector y) const {
    return Clamp(Settled(Settled(y * inverse) + 0x1.8p23f) - rounder_less_zero, lowest, highest);
  }
  // Quantising keeps the order of numbers, so a clamp before it only moves the bounds.
  [[gnu::always_inline]] Quantizer After(const Activation& clamp) const {
    return {inverse, rounder_less_zero, (*this)(Splat(clamp.low)), (*this)(Splat(clamp.high))};
  }

  Vector inverse;
  Vector rounder_less_zero;
  Vector lowest;
  Vector highest;
};

#if FRIT_LANES == 8 || defined(__AVX512F__)
#if FRIT_LANES == 8
#define FRIT_WIDE(name) _mm256_##name
#else
#define FRIT_WIDE(name) _mm512_##name
#endif
// As a `Quantizer` whose inverse is 1, for four vectors at once.
struct BytePacker {
  using Bytes = decltype(FRIT_WIDE(set1_epi8)(0));

  FRIT_INLINE BytePacker Of(const IntegerEpilogue::Steps& steps, float lowest, float highest) {
    // The packing saturates as for a u8, so an i8 is made 128 more, and less again at the end.
    const float shift = -steps.lowest;
    return {Splat(highest - steps.zero),
            FRIT_WIDE(set1_epi16)(static_cast<int16_t>(steps.zero + shift)),
            FRIT_WIDE(set1_epi8)(static_cast<char>(static_cast<int>(lowest + shift))),
            FRIT_WIDE(set1_epi8)(static_cast<char>(static_cast<int>(shift)))};
  }
  [[gnu::always_inline]] Bytes operator()(const Vector (&y)[4]) const {
    const auto whole = [&](int i) { return FRIT_AS(Bytes, ToNearest(most < y[i] ? most : y[i])); };
    const auto halves = [&](int i) {
      return FRIT_WIDE(adds_epi16)(FRIT_WIDE(packs_epi32)(whole(i), whole(i + 1)), zeros);
    };
    const Bytes mixed = FRIT_WIDE(max_epu8)(FRIT_WIDE(packus_epi16)(halves(0), halves(2)), lowest);
    return FRIT_AS(Bytes, InOrderAfterPacking(FRIT_AS(IntVector, mixed ^ shifts)));
  }

  Vector most;
  Bytes zeros;
  Bytes lowest;
  Bytes shifts;
};
#undef FRIT_WIDE
#endif

// One vector of a panel's columns, whose coefficients then stay in registers.
struct SumsColumn {
  int32_t* sums;
  int64_t first_row;
  int64_t rows;
  int64_t column;
  // Of the columns from there on.
  int64_t count;
};

// `kResidual` is the bytes of the residual's elements, or 0. Unless it `kGivesBytes`, it leaves
// floats in place of the sums, and does not activate them.
template <bool kGivesBytes, int kResidual, bool kRounds, bool kIsWhole>
[[gnu::noinline]] static void ScaleColumn(const IntegerEpilogue& epilogue, const SumsColumn& given,
                                          IntVector offsets) {
  auto [sums, first_row, rows, column, count] = given;
  if (kIsWhole) count = kLanes;
  const Vector scale = FRIT_AS(Vector, LoadSome(epilogue.scale + column, count)) * epilogue.x_scale;
  const Vector bias =
      epilogue.bias ? FRIT_AS(Vector, LoadSome(epilogue.bias + column, count)) : -Vector{};
  const IntegerEpilogue::Steps rounding = epilogue.rounding;
  const Quantizer round = Quantizer::Of(rounding);
  Quantizer result = Quantizer::Of(epilogue.result_steps);
  if (kGivesBytes && Clamps(epilogue.activation)) result = result.After(epilogue.activation);
  // An i8 is read as the u8 that is 128 more.
  const int32_t flip = epilogue.residual_dtype == DType::kI8 ? 128 : 0;
  const float residual_zero = epilogue.residual_steps.zero + static_cast<float>(flip);
  const float residual_scale = epilogue.residual_steps.scale;
  const std::byte* const residual = epilogue.residual;
  auto* const out = reinterpret_cast<uint8_t*>(epilogue.out);
  const int64_t stride = epilogue.row_stride;
  for (int64_t at = first_row * stride + column; rows > 0;
       --rows, at += stride, sums += kPanelWidth) {
    Vector y = Settled(ToFloats(LoadLanes(sums) + offsets) * scale) + bias;
    if constexpr (kRounds) y = Settled((round(y) - rounding.zero) * rounding.scale);
    if constexpr (kResidual == 4) {
      y += FRIT_AS(Vector, LoadSome(reinterpret_cast<const float*>(residual) + at, count));
    } else if constexpr (kResidual == 1) {
      const IntVector bytes =
          LoadSome(reinterpret_cast<const uint8_t*>(residual) + at, count) ^ flip;
      y += Settled((ToFloats(bytes) - residual_zero) * residual_scale);
    }
    kGivesBytes ? StoreSome(ToIntegers(result(y)), out + at, count)
                : StoreLanes(FRIT_AS(IntVector, y), sums);
  }
}

template <bool kGivesBytes, bool kIsWhole>
FRIT_INLINE auto ScalerFor(const IntegerEpilogue& epilogue) {
  const auto pick = [&]<int kResidual>() {
    return epilogue.rounds ? ScaleColumn<kGivesBytes, kResidual, true, kIsWhole>
                           : ScaleColumn<kGivesBytes, kResidual, false, kIsWhole>;
  };
  return epilogue.residual == nullptr             ? pick.template operator()<0>()
         : epilogue.residual_dtype == DType::kF32 ? pick.template operator()<4>()
                                                  : pick.template operator()<1>();
}

// What most layers of a convolutional network end in: sums scaled to bytes, perhaps with bytes
// added. Their few channels leave this as costly as the product, so it packs four vectors at a time
// if it can.
template <bool kAddsResidual, bool kRounds>
[[gnu::noinline]] static void RescalePanel(const IntegerEpilogue& epilogue,
                                           const IntVector (&given_offsets)[kPanelVectors],
                                           const int32_t* sums, int64_t first, int64_t rows,
                                           int64_t columns) {
  Quantizer result = Quantizer::Of(epilogue.result_steps);
  if (Clamps(epilogue.activation)) result = result.After(epilogue.activation);
  const Quantizer round = Quantizer::Of(epilogue.rounding);
  IntVector offsets[kPanelVectors];
  Vector factors[kPanelVectors];
  Vector biases[kPanelVectors];
  FRIT_UNROLL for (int i = 0; i < kPanelVectors; ++i) {
    const auto in_steps = [&](const float* from) {
      return from ? Settled(FRIT_AS(Vector, LoadSome(from + i * kLanes, columns - i * kLanes)) *
                            (kRounds ? round : result).inverse)
                  : Vector{};
    };
    offsets[i] = given_offsets[i];
    factors[i] = in_steps(epilogue.scale);
    biases[i] = in_steps(epilogue.bias);
  }
  const int64_t stride = epilogue.row_stride;
  auto* out = reinterpret_cast<uint8_t*>(epilogue.out) + first * stride;
  const auto* residual = kAddsResidual
                             ? reinterpret_cast<const uint8_t*>(epilogue.residual) + first * stride
                             : nullptr;
  const Vector least_step = round.lowest - epilogue.rounding.zero;
  const Vector most_step = round.highest - epilogue.rounding.zero;
  const Vector step_factor = kRounds ? epilogue.rounding.scale * result.inverse : Splat(1);
  const Vector residual_factor = epilogue.residual_steps.scale * result.inverse;
  // An i8 is read as the u8 that is 128 more.
  const int32_t flip = epilogue.residual_dtype == DType::kI8 ? 128 : 0;
  const Vector residual_bias =
      Settled(-(epilogue.residual_steps.zero + static_cast<float>(flip)) * residual_factor);
  const auto scaled = [&](int row, int i, int64_t count = kLanes) __attribute__((always_inline)) {
    Vector y = MultiplyAdd(ToFloats(LoadLanes(sums + row * kPanelWidth + i * kLanes) + offsets[i]),
                           factors[i], biases[i]);
    if constexpr (kRounds) y = Settled(Clamp(y, least_step, most_step) + 0x1.8p23f) - 0x1.8p23f;
    if constexpr (kAddsResidual) {
      const Vector bytes = ToFloats(LoadSome(residual + row * stride + i * kLanes, count) ^ flip);
      y = MultiplyAdd(y, step_factor, MultiplyAdd(bytes, residual_factor, residual_bias));
    }
    return y;
  };
  const auto advance = [&](int count) {
    sums += count * kPanelWidth;
    out += count * stride;
    if (kAddsResidual) residual += count * stride;
  };
#if FRIT_LANES == 8 || defined(__AVX512F__)
  const BytePacker packer =
      BytePacker::Of(epilogue.result_steps, result.lowest[0], result.highest[0]);
#endif
#if FRIT_LANES == 8
  for (; rows >= 2 && columns == kPanelWidth; rows -= 2, advance(2)) {
    _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(out + stride), reinterpret_cast<__m128i*>(out),
                         packer({scaled(0, 0), scaled(0, 1), scaled(1, 0), scaled(1, 1)}));
  }
#elif defined(__AVX512F__)
  const __mmask64 kept = ~uint64_t{0} >> (kPanelWidth - columns);
  for (; rows > 0 && columns == kPanelWidth; --rows, advance(1))
    _mm512_storeu_si512(out, packer({scaled(0, 0), scaled(0, 1), scaled(0, 2), scaled(0, 3)}));
  for (; rows > 0 && columns > kLanes; --rows, advance(1)) {
    const auto some = [&](int i) __attribute__((always_inline)) {
      return columns > i * kLanes ? scaled(0, i, columns - i * kLanes) : Vector{};
    };
    _mm512_mask_storeu_epi8(out, kept, packer({scaled(0, 0), some(1), some(2), some(3)}));
  }
#endif
  result.inverse = Splat(1);
  for (; rows > 0; --rows, advance(1)) {
    FRIT_UNROLL for (int i = 0; i < kPanelVectors; ++i) {
      const int64_t count = columns - i * kLanes;
      if (count > 0) StoreSome(ToIntegers(result(scaled(0, i, count))), out + i * kLanes, count);
    }
  }
}

// `sums` is a panel, whose rows become those of the result from `first` on. It is overwritten.
[[gnu::noinline]] static void FinishIntegers(const IntegerEpilogue& epilogue, int32_t* sums,
                                             int64_t first, int64_t rows, int64_t columns) {
  const bool is_direct = epilogue.gives_bytes && (epilogue.activation.kind == Activation::kNone ||
                                                  Clamps(epilogue.activation));
  const bool only_rescales = is_direct && epilogue.only_rescales;
  IntVector panel_offsets[kPanelVectors] = {};
  for (int64_t column = 0; column < columns; column += kLanes) {
    const int64_t count = columns - column;
    int32_t* const own = sums + column;
    IntVector offsets = epilogue.offsets ? LoadSome(epilogue.offsets + column, count) : IntVector{};
    if (epilogue.x_zero != 0) offsets -= LoadLanes(epilogue.column_sums + column) * epilogue.x_zero;
    if (epilogue.weight_zero) {
      const IntVector zeros = SignExtended(LoadSome(epilogue.weight_zero + column, count));
      for (int64_t row = 0; row < rows; ++row) {
        StoreLanes(LoadLanes(own + row * kPanelWidth) - zeros * epilogue.row_sums[first + row],
                   own + row * kPanelWidth);
      }
    }
    if (epilogue.scale == nullptr) {
      auto* const out =
          reinterpret_cast<int32_t*>(epilogue.out) + first * epilogue.row_stride + column;
      for (int64_t row = 0; row < rows; ++row) {
        StoreSome(LoadLanes(own + row * kPanelWidth) + offsets, out + row * epilogue.row_stride,
                  count);
      }
      continue;
    }
    panel_offsets[column / kLanes] = offsets;
    if (only_rescales) continue;
    const auto scale = !is_direct        ? ScalerFor<false, false>(epilogue)
                       : count >= kLanes ? ScalerFor<true, true>(epilogue)
                                         : ScalerFor<true, false>(epilogue);
    scale(epilogue, {own, first, rows, column, count}, offsets);
  }
  if (only_rescales) {
    const auto rescale = epilogue.residual == nullptr ? RescalePanel<false, false>
                         : epilogue.rounds            ? RescalePanel<true, true>
                                                      : RescalePanel<true, false>;
    return rescale(epilogue, panel_offsets, sums, first, rows, columns);
  }
  if (epilogue.scale == nullptr || is_direct) return;

  auto* const floats = reinterpret_cast<float*>(sums);
  if (!epilogue.gives_bytes) {
    float* const out = reinterpret_cast<float*>(epilogue.out) + first * epilogue.row_stride;
    return Finish({.activation = epilogue.activation, .out = {out, epilogue.row_stride, 1}}, floats,
                  0, rows, columns);
  }
  Finish({.activation = epilogue.activation, .out = {floats, kPanelWidth, 1}}, floats, 0, rows,
         columns);
  const Quantizer result = Quantizer::Of(epilogue.result_steps);
  for (int64_t row = 0; row < rows; ++row) {
    uint8_t* const out =
        reinterpret_cast<uint8_t*>(epilogue.out) + (first + row) * epilogue.row_stride;
    for (int64_t column = 0; column < columns; column += kLanes) {
      StoreSome(ToIntegers(result(Load(floats + row * kPanelWidth + column))), out + column,
                columns - column);
    }
  }
}

}  // namespace frit::cpu::quantized::FRIT_ISA
