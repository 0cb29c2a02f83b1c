#include "frit/backends/cpu/routines/updates.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "frit/backends/cpu/routines/elements.h"

namespace frit::cpu::routines {
namespace {

template <ScalarOp kCombine, typename T>
T Combined(T x, T y) {
  if (kCombine == ScalarOp::kAdd) return static_cast<T>(Wrapping<T>(x) + Wrapping<T>(y));
  if (kCombine == ScalarOp::kMultiply) return static_cast<T>(Wrapping<T>(x) * Wrapping<T>(y));
  // Written so, the comparison needs no branch.
  if (kCombine == ScalarOp::kNone || std::isnan(y)) x = y;
  return (kCombine == ScalarOp::kMax ? y > x : y < x) ? y : x;
}

void FetchRun(const std::byte* buffer, int64_t offset, int64_t run, int64_t width) {
  // The processor follows a longer run by itself.
  constexpr int64_t kMostBytes = 1024;
  for (int64_t byte = 0; byte < std::min(run * width, kMostBytes); byte += 64)
    __builtin_prefetch(buffer + offset * width + byte);
}

struct WidenedBFloat16 {
  float Get(const std::byte* buffer, int64_t i) const {
    return std::bit_cast<float>(uint32_t{reinterpret_cast<const uint16_t*>(buffer)[i]} << 16);
  }
};

// The CPU target needs AVX2 and F16C anyway.
template <typename Elements, ScalarOp kCombine, typename Sources = Elements>
[[gnu::target("avx2,f16c")]] void Apply(const Updates& updates) {
  const auto [dtype, result, values, run, count, targets, target_step, target_drift, sources,
              source_step] = updates;
  Elements elements;
  Sources given;
  if constexpr (requires { elements.dtype; }) elements.dtype = given.dtype = dtype;
  const int64_t width = ByteWidth(dtype);
  const int64_t value_width = std::is_same_v<Sources, Elements> ? width : 2;
  constexpr auto combined = Combined<kCombine, typename Elements::Value>;
  for (int64_t k = 0; run == 1 && k < count; ++k) {
    const int64_t target = targets[k] * target_step + k * target_drift;
    const auto value = given.Get(values, sources != nullptr ? sources[k] : k * source_step);
    elements.Set(result, target, combined(elements.Get(result, target), value));
  }
  constexpr int64_t kFetchedAhead = 8;
  for (int64_t k = 0, fetched = 1; run > 1 && k < count; ++k) {
    for (; fetched < std::min(k + kFetchedAhead, count) && sources != nullptr; ++fetched) {
      if (targets[fetched] != targets[fetched - 1]) FetchRun(result, targets[fetched], run, width);
      FetchRun(values, sources[fetched], run, value_width);
    }
    std::byte* const to = result + (targets[k] * target_step + k * target_drift) * width;
    const std::byte* const from =
        values + (sources != nullptr ? sources[k] : k * source_step) * value_width;
    if (kCombine == ScalarOp::kNone) {
      std::memcpy(to, from, run * width);
    } else {
      for (int64_t i = 0; i < run; ++i)
        elements.Set(to, i, combined(elements.Get(to, i), given.Get(from, i)));
    }
  }
}

}  // namespace

ApplyUpdates ApplierFor(ScalarOp combine, DType dtype, DType of_values) {
  if (of_values != dtype) {
    return of_values == DType::kBF16
               ? Apply<PlainElements<float>, ScalarOp::kAdd, WidenedBFloat16>
               : Apply<PlainElements<float>, ScalarOp::kAdd, PlainElements<_Float16>>;
  }
  if (combine == ScalarOp::kNone) {
    const int64_t width = ByteWidth(dtype);
    return width == 1   ? Apply<PlainElements<uint8_t>, ScalarOp::kNone>
           : width == 2 ? Apply<PlainElements<uint16_t>, ScalarOp::kNone>
           : width == 4 ? Apply<PlainElements<uint32_t>, ScalarOp::kNone>
                        : Apply<PlainElements<uint64_t>, ScalarOp::kNone>;
  }
  return WithElements(dtype, [combine]<typename Elements>(Elements) -> ApplyUpdates {
    return combine == ScalarOp::kAdd        ? Apply<Elements, ScalarOp::kAdd>
           : combine == ScalarOp::kMultiply ? Apply<Elements, ScalarOp::kMultiply>
           : combine == ScalarOp::kMax      ? Apply<Elements, ScalarOp::kMax>
                                            : Apply<Elements, ScalarOp::kMin>;
  });
}

}  // namespace frit::cpu::routines
