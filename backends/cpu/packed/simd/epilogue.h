#pragma once

#include <cstdint>

#include "frit/backends/cpu/packed/routines.h"
#include "frit/backends/cpu/packed/simd/functions.h"
#include "frit/backends/cpu/packed/simd/matrix.h"

// Turns finished sums into results: the scale, the addends and the activation.
namespace frit::cpu::packed::FRIT_ISA {

using gemm::Activation;

// `sums` is laid out as a panel. Its rows become those of the result from `first_row` on.
template <typename Activate>
FRIT_INLINE void FinishWith(const Epilogue epilogue, const float* sums, int64_t first_row,
                            int64_t rows, int64_t columns, Activate activate) {
  const auto& [alpha, beta, bias, residual, activation, out] = epilogue;
  const auto each = [&](int64_t count, int64_t bias_step, int64_t residual_step,
                        int64_t out_step) __attribute__((always_inline)) {
    for (int64_t row = first_row; row < first_row + rows; ++row, sums += kPanelWidth) {
      FRIT_UNROLL for (int64_t column = 0; column < kPanelWidth; column += kLanes) {
        if (column >= count) break;
        const auto at = [&](const auto& matrix, int64_t step) {
          return matrix.data + row * matrix.row_stride + column * step;
        };
        Vector x = Load(sums + column) * alpha;
        if (bias.data) x += Load(at(bias, bias_step), bias_step, count - column) * beta;
        if (residual.data) x += Load(at(residual, residual_step), residual_step, count - column);
        Store(activate(x), at(out, out_step), out_step, count - column);
      }
    }
  };
  if (columns == kPanelWidth && out.column_stride == 1 && (!bias.data || bias.column_stride == 1) &&
      (!residual.data || residual.column_stride == 1)) {
    each(kPanelWidth, 1, 1, 1);
  } else {
    each(columns, bias.column_stride, residual.column_stride, out.column_stride);
  }
}

// Whether `FinishInRegisters` can do it. That matters most where the sums are short.
FRIT_INLINE bool IsLight(const Epilogue& epilogue, int64_t columns) {
  const auto& [alpha, beta, bias, residual, activation, out] = epilogue;
  const Activation::Kind kind = activation.kind;
  return (kind == Activation::kNone || kind == Activation::kRelu || kind == Activation::kClamp) &&
         alpha == 1 && beta == 1 && out.column_stride == 1 &&
         (!bias.data || (bias.row_stride == 0 && bias.column_stride == 1)) &&
         (!residual.data || residual.column_stride == 1) && (kHasMasks || columns % kLanes == 0);
}

template <int kRows, int kVectors>
FRIT_INLINE void FinishInRegisters(const Epilogue& epilogue, Vector (&sums)[kRows][kVectors],
                                   int64_t first_row, int64_t columns) {
  const auto last_lanes = static_cast<int>(columns - (kVectors - 1) * kLanes);
  const auto load = [&](const float* row, int i) __attribute__((always_inline)) {
    const float* from = row + i * kLanes;
    return kHasMasks && i == kVectors - 1 ? LoadFirst(from, last_lanes) : Load(from);
  };
  if (epilogue.bias.data) {
    FRIT_UNROLL for (int i = 0; i < kVectors; ++i) {
      const Vector bias = load(epilogue.bias.data, i);
      FRIT_UNROLL for (int row = 0; row < kRows; ++row) sums[row][i] += bias;
    }
  }
  if (epilogue.residual.data) {
    FRIT_UNROLL for (int row = 0; row < kRows; ++row) {
      const float* residual = At(epilogue.residual, first_row + row, 0);
      FRIT_UNROLL for (int i = 0; i < kVectors; ++i) sums[row][i] += load(residual, i);
    }
  }
  if (epilogue.activation.kind != Activation::kNone) {
    const Vector low = Splat(epilogue.activation.low);
    const Vector high = Splat(epilogue.activation.high);
    FRIT_UNROLL for (int row = 0; row < kRows; ++row) {
      FRIT_UNROLL for (int i = 0; i < kVectors; ++i) sums[row][i] = Clamp(sums[row][i], low, high);
    }
  }
  const Strided<float> out = epilogue.out;
  FRIT_UNROLL for (int row = 0; row < kRows; ++row) {
    FRIT_UNROLL for (int i = 0; i < kVectors; ++i) {
      float* to = At(out, first_row + row, 0) + i * kLanes;
      kHasMasks&& i == kVectors - 1 ? StoreFirst(sums[row][i], to, last_lanes)
                                    : Store(sums[row][i], to);
    }
  }
}

// The rows of one panel's results may be too far apart for the processor to prefetch by itself.
template <typename T>
FRIT_INLINE void PrefetchRows(const Strided<T>& matrix, int64_t first_row, int64_t rows) {
  if (matrix.data == nullptr || matrix.row_stride <= 3 * kPanelWidth) return;
  for (int64_t row = first_row; row < first_row + rows; ++row) {
    FRIT_UNROLL for (int64_t column = 15; column < kPanelWidth; column += 16) {
      __builtin_prefetch(At(matrix, row, 0) + column);
    }
  }
}

[[gnu::noinline]] static void Finish(const Epilogue& epilogue, const float* sums, int64_t first_row,
                                     int64_t rows, int64_t columns) {
  const auto with = [&](auto activate) {
    FinishWith(epilogue, sums, first_row, rows, columns, activate);
  };
  switch (epilogue.activation.kind) {
    case Activation::kNone:
      return with([](Vector x) { return x; });
    case Activation::kRelu:
    case Activation::kClamp:
      return with([low = Splat(epilogue.activation.low), high = Splat(epilogue.activation.high)](
                      Vector x) { return Clamp(x, low, high); });
    case Activation::kGelu:
      return with([](Vector x) { return x * NormalCdf(x); });
    case Activation::kGeluTanh:
      // (1 + tanh(u)) / 2 is sigmoid(2u).
      return with([](Vector x) { return x * Sigmoid(x * (1.59576912f + 0.0713548163f * x * x)); });
    case Activation::kSilu:
      return with([](Vector x) { return x * Sigmoid(x); });
    case Activation::kHardSwish:
      return with([](Vector x) { return x * Clamp(x + 3.f, Splat(0), Splat(6)) / 6.f; });
  }
}

}  // namespace frit::cpu::packed::FRIT_ISA
