#pragma once

#include <cstdint>

#include "frit/backends/cpu/packed/routines.h"
#include "frit/backends/cpu/packed/simd/epilogue.h"
#include "frit/backends/cpu/packed/simd/matrix.h"

// Winograd's transforms. The two structs give them along one axis, for each size of tile.
namespace frit::cpu::packed::FRIT_ISA {

// Interpolates at 0, 1, -1 and infinity.
struct TwoOutputs {
  static constexpr int kSize = 2;

  FRIT_INLINE void Weights(const Vector* g, Vector* to) {
    to[0] = g[0];
    to[1] = (g[0] + g[2] + g[1]) * 0.5f;
    to[2] = (g[0] + g[2] - g[1]) * 0.5f;
    to[3] = g[2];
  }
  FRIT_INLINE void Input(const Vector* d, Vector* to) {
    to[0] = d[0] - d[2];
    to[1] = d[1] + d[2];
    to[2] = d[2] - d[1];
    to[3] = d[3] - d[1];
  }
  FRIT_INLINE void Output(const Vector* m, Vector* to) {
    to[0] = m[0] + m[1] + m[2];
    to[1] = m[1] - m[2] + m[3];
  }
};

// Interpolates at 0, ±a, ±b and infinity. These points lose less accuracy than 1 and 2 do.
struct FourOutputs {
  static constexpr int kSize = 4;
  static constexpr float kA = 0.625f, kB = 1.5f, kAa = kA * kA, kBb = kB * kB;

  FRIT_INLINE void PlusAndMinus(Vector even, float point, Vector odd, Vector* to) {
    to[0] = even + point * odd;
    to[1] = even - point * odd;
  }
  FRIT_INLINE void Weights(const Vector* g, Vector* to) {
    constexpr float kAtA = 1 / (2 * kAa * (kAa - kBb));
    constexpr float kAtB = 1 / (2 * kBb * (kBb - kAa));
    to[0] = g[0] / (kAa * kBb);
    PlusAndMinus((g[0] + kAa * g[2]) * kAtA, kA, g[1] * kAtA, to + 1);
    PlusAndMinus((g[0] + kBb * g[2]) * kAtB, kB, g[1] * kAtB, to + 3);
    to[5] = g[2];
  }
  FRIT_INLINE void Input(const Vector* d, Vector* to) {
    to[0] = d[4] - (kAa + kBb) * d[2] + kAa * kBb * d[0];
    PlusAndMinus(d[4] - kBb * d[2], kA, d[3] - kBb * d[1], to + 1);
    PlusAndMinus(d[4] - kAa * d[2], kB, d[3] - kAa * d[1], to + 3);
    to[5] = d[5] - (kAa + kBb) * d[3] + kAa * kBb * d[1];
  }
  FRIT_INLINE void Output(const Vector* m, Vector* to) {
    const Vector even_a = m[1] + m[2], odd_a = m[1] - m[2];
    const Vector even_b = m[3] + m[4], odd_b = m[3] - m[4];
    to[0] = m[0] + even_a + even_b;
    to[1] = kA * odd_a + kB * odd_b;
    to[2] = kAa * even_a + kBb * even_b;
    to[3] = m[5] + kAa * kA * odd_a + kBb * kB * odd_b;
  }
};

// Applies `transform` along both axes of the square that `get(row, column)` reads.
template <int kFrom, int kTo, auto transform, typename Get, typename Put>
FRIT_INLINE void TransformSquare(Get get, Put put) {
  Vector halfway[kTo][kFrom];
  Vector from[kFrom];
  Vector to[kTo];
  FRIT_UNROLL for (int row = 0; row < kFrom; ++row) {
    FRIT_UNROLL for (int column = 0; column < kFrom; ++column) from[column] = get(row, column);
    transform(from, to);
    FRIT_UNROLL for (int column = 0; column < kTo; ++column) halfway[column][row] = to[column];
  }
  FRIT_UNROLL for (int column = 0; column < kTo; ++column) {
    transform(halfway[column], to);
    FRIT_UNROLL for (int row = 0; row < kTo; ++row) put(row, column, to[row]);
  }
}

template <typename F, int kSide = F::kSize + 2>
static void TransformWeights(const float* taps, int64_t channels, float* panels) {
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t lane = 0; lane < kPanelWidth; lane += kLanes) {
      TransformSquare<3, kSide, F::Weights>(
          [&](int row, int column) {
            return Load(taps + (channel * 9 + row * 3 + column) * kPanelWidth + lane);
          },
          [&](int row, int column, Vector x) {
            Store(x, panels + ((row * kSide + column) * channels + channel) * kPanelWidth + lane);
          });
    }
  }
}

template <typename F, int kSide = F::kSize + 2>
static void TransformInput(const WinogradTile tile, const float* image) {
  const auto transform = [&](auto has_pixel) __attribute__((always_inline)) {
    for (int64_t channel = 0; channel < tile.channels; channel += kLanes) {
      TransformSquare<kSide, kSide, F::Input>(
          [&](int row, int column) {
            if (!has_pixel(tile.top + row, tile.left + column)) return Vector{};
            const int64_t pixel = (tile.top + row) * tile.width + tile.left + column;
            return Load(image + pixel * tile.channels + channel);
          },
          [&](int row, int column, Vector x) {
            Store(x, tile.points + (row * kSide + column) * tile.point_stride + channel);
          });
    }
  };
  const auto has_pixel = [&](int64_t y, int64_t x) {
    return y >= 0 && y < tile.height && x >= 0 && x < tile.width;
  };
  if (has_pixel(tile.top, tile.left) && has_pixel(tile.top + kSide - 1, tile.left + kSide - 1)) {
    transform([](int64_t, int64_t) { return true; });
  } else {
    transform(has_pixel);
  }
}

template <typename F, int kSide = F::kSize + 2>
static bool TransformOutput(const WinogradTile tile, const Epilogue& epilogue) {
  alignas(kCacheLine) float sums[F::kSize][F::kSize][kPanelWidth];
  Vector total{};
  for (int64_t lane = 0; lane < tile.channels; lane += kLanes) {
    TransformSquare<kSide, F::kSize, F::Output>(
        [&](int row, int column) {
          return Load(tile.points + (row * kSide + column) * tile.point_stride + lane);
        },
        [&](int row, int column, Vector x) {
          Store(x, &sums[row][column][lane]);
          total += x;
        });
  }
  for (int64_t row = 0; row < Least(F::kSize, tile.height - tile.top); ++row) {
    Finish(epilogue, sums[row][0], (tile.top + row) * tile.width + tile.left,
           Least(F::kSize, tile.width - tile.left), tile.channels);
  }
  float all = 0;
  FRIT_UNROLL for (int lane = 0; lane < kLanes; ++lane) all += total[lane];
  return __builtin_isfinite(all);
}

}  // namespace frit::cpu::packed::FRIT_ISA
