#pragma once

#include <cstddef>
#include <cstdint>

#include "frit/backends/cpu/quantized/simd/x86.h"

// How each width of weights is multiplied. A step takes four bytes of a row of x to every lane, and
// multiplies them by one operand for each vector of outputs. A line makes one or two operands.
namespace frit::cpu::quantized::FRIT_ISA {

using packed::kTileRows;

// Unsigned codes of 4 bits, by signed bytes. The low halves of a line come first.
struct Nibbles {
  static constexpr int kBits = 4;
  static constexpr int kStepsPerLine = 2;
  static constexpr int kBytesPerX = 1;

  template <int kStep>
  FRIT_INLINE IntVector Operand(IntVector line) {
    return (line >> 4 * kStep) & 0x0F0F0F0F;
  }
  // Without dots, the sums of one block stay in halves, where they cannot overflow.
  FRIT_INLINE IntVector Add(IntVector sums, IntVector operand, IntVector x) {
#if FRIT_HAS_DOTS
    return AddDots(sums, operand, x);
#else
    return FRIT_AS(IntVector,
                   FRIT_AS(Halves, sums) + FRIT_AS(Halves, BytePairProducts(operand, x)));
#endif
  }
  FRIT_INLINE IntVector Total(IntVector sums) {
#if FRIT_HAS_DOTS
    return sums;
#else
    return PairProducts(sums, IntVector{} + 0x00010001);
#endif
  }
};

// Bytes, by bytes of the other signedness. Without dots both are widened to 16 bits, since AVX2's
// product of bytes would saturate.
template <bool kIsSigned>
struct Bytes {
  static constexpr int kBits = 8;
  static constexpr int kStepsPerLine = kHasDots ? 1 : 2;
  static constexpr int kBytesPerX = kStepsPerLine;

  template <int kStep>
  FRIT_INLINE IntVector Operand(IntVector line) {
#if FRIT_HAS_DOTS
    return line;
#else
    return WidenPair<kIsSigned, kStep>(line);
#endif
  }
  FRIT_INLINE IntVector Add(IntVector sums, IntVector operand, IntVector x) {
#if FRIT_HAS_DOTS
    return kIsSigned ? AddDots(sums, x, operand) : AddDots(sums, operand, x);
#else
    return sums + PairProducts(operand, x);
#endif
  }
  FRIT_INLINE IntVector Total(IntVector sums) { return sums; }
};

constexpr int64_t kVectorBytes = 4 * kLanes;
constexpr int64_t kPanelStrips = kPanelWidth / kStripColumns;
// The operands of one step, once a panel is expanded.
constexpr int64_t kStepBytes = kPanelVectors * kVectorBytes;
// Up to this many rows read the strips themselves, since expanding them would not repay.
constexpr int kFewRows = 3;

// Where the panel's vector `i` is, in memory that has `bytes` for each column of a strip's line.
FRIT_INLINE int64_t PlaceOfVector(int i, int64_t strip_stride, int64_t bytes = 4) {
  return i * kLanes / kStripColumns * strip_stride + i * kLanes % kStripColumns * bytes;
}

// Of the strips that hold these columns, up to a panel.
FRIT_INLINE int VectorsFor(int64_t columns) {
  return static_cast<int>((Least(columns, kPanelWidth) + kStripColumns - 1) / kStripColumns *
                          (kStripColumns / kLanes));
}

template <typename Format, int kRows, int kVectors>
FRIT_INLINE void AddStep(IntVector (&sums)[kRows][kVectors], const IntVector (&operands)[kVectors],
                         const std::byte* x, int64_t row_stride) {
  FRIT_UNROLL for (int row = 0; row < kRows; ++row) {
    const IntVector word = SplatWord(x + row * row_stride);
    FRIT_UNROLL for (int i = 0; i < kVectors; ++i) {
      sums[row][i] = Settled(Format::Add(sums[row][i], operands[i], word));
    }
  }
}

// The steps of one line of each strip.
template <typename Format, int kRows, int kVectors>
FRIT_INLINE void AddLine(IntVector (&sums)[kRows][kVectors], const std::byte* line,
                         int64_t strip_bytes, const std::byte* x, int64_t row_stride) {
  IntVector lines[kVectors];
  IntVector operands[kVectors];
  FRIT_UNROLL for (int i = 0; i < kVectors; ++i) {
    lines[i] = Settled(LoadLanes(line + PlaceOfVector(i, strip_bytes)));
    operands[i] = Format::template Operand<0>(lines[i]);
  }
  AddStep<Format>(sums, operands, x, row_stride);
  if constexpr (Format::kStepsPerLine == 2) {
    FRIT_UNROLL for (int i = 0; i < kVectors; ++i) operands[i] =
        Format::template Operand<1>(lines[i]);
    AddStep<Format>(sums, operands, x + 4, row_stride);
  }
}

// The same from what `ExpandLine` has written.
template <typename Format, int kRows, int kVectors>
FRIT_INLINE void AddExpandedLine(IntVector (&sums)[kRows][kVectors], const std::byte* expanded,
                                 const std::byte* x, int64_t row_stride) {
  FRIT_UNROLL for (int step = 0; step < Format::kStepsPerLine; ++step) {
    IntVector operands[kVectors];
    FRIT_UNROLL for (int i = 0; i < kVectors; ++i) {
      operands[i] = Settled(LoadLanes(expanded + step * kStepBytes + i * kVectorBytes));
    }
    AddStep<Format>(sums, operands, x + 4 * step, row_stride);
  }
}

template <typename Format>
FRIT_INLINE void ExpandLine(const std::byte* line, int64_t strip_bytes, int vectors,
                            std::byte* to) {
  FRIT_UNROLL for (int i = 0; i < kPanelVectors; ++i) {
    if (i == vectors) break;
    const IntVector bytes = LoadLanes(line + PlaceOfVector(i, strip_bytes));
    StoreLanes(Format::template Operand<0>(bytes), to + i * kVectorBytes);
    if constexpr (Format::kStepsPerLine == 2) {
      StoreLanes(Format::template Operand<1>(bytes), to + kStepBytes + i * kVectorBytes);
    }
  }
}

// Calls body.operator()<kRows, kVectors>() with these two numbers.
template <int kRows, int kVectors = kPanelVectors, typename Body>
static auto ForTileSize(int64_t rows, int vectors, Body body) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return ForTileSize<kRows - 1, kVectors>(rows, vectors, body);
  }
  if constexpr (kVectors * kLanes > kStripColumns) {
    if (vectors < kVectors) return ForTileSize<kRows, kVectors - 1>(rows, vectors, body);
  }
  return body.template operator()<kRows, kVectors>();
}

}  // namespace frit::cpu::quantized::FRIT_ISA
