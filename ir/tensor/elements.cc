#include "frit/ir/tensor/elements.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

namespace frit {
namespace {

// Any nonzero byte reads as true.
enum class Bool : uint8_t {};
enum class BFloat16 : uint16_t {};

template <typename To, typename From>
To Convert(From value) {
  if constexpr (std::is_same_v<From, Bool>) {
    return static_cast<To>(value != Bool{});
  } else if constexpr (std::is_same_v<From, BFloat16>) {
    return Convert<To>(std::bit_cast<float>(static_cast<uint32_t>(value) << 16));
  } else if constexpr (std::is_same_v<From, _Float16>) {
    return Convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, Bool>) {
    return static_cast<Bool>(value != 0);
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
    if (std::isnan(static_cast<float>(value))) return BFloat16{0x7fc0};
    return static_cast<BFloat16>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
  } else if constexpr (std::is_same_v<To, _Float16>) {
    return static_cast<_Float16>(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Wide = std::conditional_t<sizeof(To) == 8, int64_t, int32_t>;
    constexpr Wide kLowest = std::numeric_limits<Wide>::min();
    const bool fits = value >= static_cast<From>(kLowest) && value < -static_cast<From>(kLowest);
    return static_cast<To>(fits ? static_cast<Wide>(value) : kLowest);
  } else {
    return static_cast<To>(value);
  }
}

// Weights mapped from a file may be unaligned, hence memcpy.
template <typename To, typename From>
void ConvertAll(const void* from, int64_t count, void* to) {
  for (int64_t i = 0; i < count; ++i) {
    From value;
    std::memcpy(&value, static_cast<const char*>(from) + i * sizeof(From), sizeof(From));
    const To converted = Convert<To>(value);
    std::memcpy(static_cast<char*>(to) + i * sizeof(To), &converted, sizeof(To));
  }
}

// In the order of DType.
template <typename... Stored>
struct Converters {
  using Function = void (*)(const void*, int64_t, void*);
  template <typename Wide>
  static constexpr Function kLoad[] = {ConvertAll<Wide, Stored>...};
  template <typename Wide>
  static constexpr Function kStore[] = {ConvertAll<Stored, Wide>...};
};
using ByDType =
    Converters<Bool, uint8_t, int8_t, int16_t, int32_t, int64_t, _Float16, BFloat16, float, double>;

}  // namespace

void LoadElements(DType dtype, const void* from, int64_t count, double* to) {
  ByDType::kLoad<double>[static_cast<int>(dtype)](from, count, to);
}

void LoadElements(DType dtype, const void* from, int64_t count, int64_t* to) {
  ByDType::kLoad<int64_t>[static_cast<int>(dtype)](from, count, to);
}

void StoreElements(const double* from, int64_t count, DType dtype, void* to) {
  ByDType::kStore<double>[static_cast<int>(dtype)](from, count, to);
}

void StoreElements(const int64_t* from, int64_t count, DType dtype, void* to) {
  ByDType::kStore<int64_t>[static_cast<int>(dtype)](from, count, to);
}

Scalar LoadScalar(DType dtype, const void* from) {
  if (IsFloat(dtype)) {
    double value = 0;
    LoadElements(dtype, from, 1, &value);
    return value;
  }
  int64_t value = 0;
  LoadElements(dtype, from, 1, &value);
  return dtype == DType::kBool ? Scalar(value != 0) : Scalar(value);
}

void StoreScalar(Scalar value, DType dtype, void* to) {
  if (value.is_float()) {
    const double wide = value.AsDouble();
    StoreElements(&wide, 1, dtype, to);
  } else {
    const int64_t wide = value.AsInt();
    StoreElements(&wide, 1, dtype, to);
  }
}

}  // namespace frit
