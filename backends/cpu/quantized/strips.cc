#include "frit/backends/cpu/quantized/strips.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "frit/backends/cpu/constant_weights.h"

namespace frit::cpu::quantized {
namespace {

// Deals each of up to 16 rows out in pieces, which become its column of the strip.
template <int64_t kPieceBytes>
void Interleave(const std::byte* rows, int64_t count, int64_t row_bytes, std::byte* strip) {
  constexpr int64_t kStride = kPieceBytes * kStripColumns;
  const int64_t pieces = row_bytes / kPieceBytes;
  const int64_t rest = row_bytes % kPieceBytes;
  if (count < kStripColumns || rest > 0)
    std::memset(strip, 0, CeilDiv(row_bytes, kPieceBytes) * kStride);
  for (int64_t row = 0; row < count; ++row, rows += row_bytes, strip += kPieceBytes) {
    for (int64_t piece = 0; piece < pieces; ++piece) {
      std::memcpy(strip + piece * kStride, rows + piece * kPieceBytes, kPieceBytes);
    }
    if (rest > 0) std::memcpy(strip + pieces * kStride, rows + pieces * kPieceBytes, rest);
  }
}

Tensor PackCoefficients(Value value, const hlir::BuildOptions& options) {
  const int64_t columns = value.size(0);
  const int64_t groups = value.size(1);
  const int64_t strips = CeilDiv(columns, kStripColumns);
  const int64_t width = ByteWidth(value.dtype());
  const hlir::Packing packing{
      .bytes = strips * groups * kStripColumns * width,
      .axes = {{columns, groups, {{kStripColumns, 1}, {strips, groups * kStripColumns}}},
               {groups, 1, {{groups, kStripColumns}}}}};
  return PackOnce(value, packing, options, [&](const Tensor& from, std::byte* to) {
    const auto interleave = width == 1 ? Interleave<1> : width == 2 ? Interleave<2> : Interleave<4>;
    for (int64_t column = 0; column < columns; column += kStripColumns) {
      interleave(from.data() + column * groups * width, std::min(kStripColumns, columns - column),
                 groups * width, to + column * groups * width);
    }
  });
}

}  // namespace

Strips::Strips(Value weight, int64_t groups)
    : groups(groups),
      columns(weight.size(0) / groups),
      strips(CeilDiv(columns, kStripColumns)),
      row_bytes(weight.num_elements() / weight.size(0)),
      strip_bytes(CeilDiv(row_bytes, 4) * kLineBytes) {}

Tensor Strips::Pack(Value weight, bool with_sums, const hlir::BuildOptions& options) const {
  // A product may read three lines past a strip.
  hlir::Packing packing{.bytes = bytes() + (with_sums ? (groups * strips + 2) * kLineBytes : 0),
                        .axes = {{columns, row_bytes, {{kStripColumns, 4}, {strips, strip_bytes}}},
                                 {row_bytes, 1, {{4, 1}, {strip_bytes / kLineBytes, kLineBytes}}}}};
  if (groups > 1)
    packing.axes.push_back({groups, columns * row_bytes, {{groups, strips * strip_bytes}}});
  return PackOnce(weight, packing, options, [&](const Tensor& from, std::byte* to) {
    std::memset(to + bytes(), 0, packing.bytes - bytes());
    for (int64_t strip = 0; strip < groups * strips; ++strip) {
      const int64_t column = strip % strips * kStripColumns;
      const int64_t count = std::min(kStripColumns, columns - column);
      const std::byte* rows = from.data() + (strip / strips * columns + column) * row_bytes;
      Interleave<4>(rows, count, row_bytes, to + strip * strip_bytes);
      for (int64_t row = 0; with_sums && row < kStripColumns; ++row) {
        const auto* first =
            reinterpret_cast<const int8_t*>(rows) + std::min(row, count) * row_bytes;
        reinterpret_cast<uint32_t*>(to + bytes())[strip * kStripColumns + row] =
            std::accumulate(first, row < count ? first + row_bytes : first, uint32_t{0});
      }
    }
  });
}

bool PackedGroups::CanPack(const frontend::Groups& groups) {
  const auto is_packable = [](Value value) {
    return ConstantOf(value) != nullptr && value.rank() == 2 && value.is_static() &&
           !value.is_empty() &&
           (value.dtype() == DType::kU8 ||
            (IsFloat(value.dtype()) && value.dtype() != DType::kF64));
  };
  // No line may hold codes of two groups.
  return is_packable(groups.codes) && is_packable(groups.scales) &&
         (!groups.zeros || is_packable(groups.zeros)) &&
         (groups.scales.size(1) == 1 || groups.size * groups.bits % 32 == 0);
}

PackedGroups::PackedGroups(const frontend::Groups& groups, const hlir::BuildOptions& options,
                           Tensors& constants)
    : first_constant_(constants.size()), has_zeros_(groups.zeros) {
  const Strips strips(groups.codes, 1);
  weight_ = {.scales = {.dtype = groups.scales.dtype()},
             .zeros = {.dtype = has_zeros_ ? groups.zeros.dtype() : DType::kU8},
             .columns = strips.columns,
             .depth = groups.depth().Pin(),
             .strip_bytes = strips.strip_bytes,
             .groups = groups.scales.size(1),
             .group_size = groups.size,
             .bits = static_cast<int>(groups.bits)};
  constants.push_back(strips.Pack(groups.codes, /*with_sums=*/false, options));
  constants.push_back(PackCoefficients(groups.scales, options));
  if (has_zeros_) constants.push_back(PackCoefficients(groups.zeros, options));
}

GroupedWeight PackedGroups::In(std::byte* const* constants) const {
  GroupedWeight weight = weight_;
  weight.codes = constants[first_constant_];
  weight.scales.data = constants[first_constant_ + 1];
  if (has_zeros_) weight.zeros.data = constants[first_constant_ + 2];
  return weight;
}

}  // namespace frit::cpu::quantized
