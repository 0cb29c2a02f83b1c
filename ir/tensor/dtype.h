#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace frit {

enum class DType : uint8_t { kBool, kU8, kI8, kI16, kI32, kI64, kF16, kBF16, kF32, kF64 };

inline constexpr DType kAllDTypes[] = {DType::kBool, DType::kU8,  DType::kI8,  DType::kI16,
                                       DType::kI32,  DType::kI64, DType::kF16, DType::kBF16,
                                       DType::kF32,  DType::kF64};

constexpr bool IsFloat(DType dtype) { return dtype >= DType::kF16; }
constexpr bool IsHalf(DType dtype) { return dtype == DType::kF16 || dtype == DType::kBF16; }
// Not bool.
constexpr bool IsInteger(DType dtype) { return dtype != DType::kBool && !IsFloat(dtype); }
constexpr bool IsSigned(DType dtype) { return dtype >= DType::kI8; }

int64_t ByteWidth(DType dtype);
std::string_view DTypeName(DType dtype);
std::optional<DType> ParseDType(std::string_view name);

// Whether a cast from `source` to `holder` never changes a value.
bool HoldsEveryValueOf(DType holder, DType source);

template <typename Sink>
void AbslStringify(Sink& sink, DType dtype) {
  sink.Append(DTypeName(dtype));
}

}  // namespace frit
