#pragma once

#include <cstddef>
#include <cstdint>

#include "frit/backends/cpu/packed/simd/epilogue.h"
#include "frit/backends/cpu/quantized/simd/formats.h"

// What the two products with a `GroupedWeight` share.
namespace frit::cpu::quantized::FRIT_ISA {

// How far ahead of a strip's line to fetch.
constexpr int64_t kPrefetchBytes = 1024;

// For vector `i` of a panel.
FRIT_INLINE Vector LoadCoefficients(const Coefficients& of, int64_t groups, int64_t panel, int i,
                                    int64_t group) {
  const int64_t index = (panel * kPanelStrips * groups + group) * kStripColumns +
                        PlaceOfVector(i, groups * kStripColumns, 1);
  if (of.dtype == DType::kBF16) return Load(reinterpret_cast<const Bf16*>(of.data) + index);
  if (of.dtype == DType::kF32) return Load(reinterpret_cast<const float*>(of.data) + index);
  if (of.dtype == DType::kF16) return Load(reinterpret_cast<const uint16_t*>(of.data) + index);
  return ToFloats(LoadBytes(of.data + index));
}

FRIT_INLINE const std::byte* CodesOf(const GroupedWeight& weight, int64_t panel) {
  return weight.codes + panel * kPanelStrips * weight.strip_bytes;
}

FRIT_INLINE void PrefetchLine(const std::byte* line, int64_t strip_bytes) {
  FRIT_UNROLL for (int strip = 0; strip < kPanelStrips; ++strip) {
    __builtin_prefetch(line + strip * strip_bytes + kPrefetchBytes);
  }
}

FRIT_INLINE packed::Epilogue EpilogueOfPanel(packed::Epilogue epilogue, int64_t panel) {
  const auto move = [&](auto& matrix) {
    if (matrix.data != nullptr) matrix.data = At(matrix, 0, panel * kPanelWidth);
  };
  move(epilogue.bias);
  move(epilogue.residual);
  move(epilogue.out);
  return epilogue;
}

FRIT_INLINE int64_t ColumnsOf(const GroupedWeight& weight, int64_t panel) {
  return Least(kPanelWidth, weight.columns - panel * kPanelWidth);
}

}  // namespace frit::cpu::quantized::FRIT_ISA
