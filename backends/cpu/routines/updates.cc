#include "frit/backends/cpu/routines/updates.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "frit/backends/cpu/routines/elements.h"

namespace frit::cpu::routines {
namespace {

template <ScalarOp kCombine, typename T>
T Combined(T x, T y) {
  if (kCombine == ScalarOp::kAdd) return static_cast<T>(Wrapping<T>(x) + Wrapping<T>(y));
  if (kCombine == ScalarOp::kMultiply) return static_cast<T>(Wrapping<T>(x) * Wrapping<T>(y));
  const T extreme = (kCombine == ScalarOp::kMax ? y > x : y < x) ? y : x;
  if (kCombine == ScalarOp::kNone || __builtin_expect(std::isnan(y), 0)) return y;
  return extreme;
}

void FetchRun(const std::byte* buffer, int64_t offset, int64_t run, int64_t width) {
  // The processor follows a longer run by itself.
  constexpr int64_t kMostBytes = 1024;
  for (int64_t byte = 0; byte < std::min(run * width, kMostBytes); byte += 64)
    __builtin_prefetch(buffer + offset * width + byte);
}

// The CPU target needs AVX2 anyway.
template <typename Elements, ScalarOp kCombine>
[[gnu::target("avx2")]] void Apply(const Updates& updates) {
  const auto [dtype, result, values, run, count, targets, target_step, target_drift, sources,
              source_step] = updates;
  Elements elements;
  if constexpr (requires { elements.dtype; }) elements.dtype = dtype;
  constexpr int64_t kAhead = 4;
  const int64_t width = ByteWidth(dtype);
  for (int64_t k = 0; run == 1 && k < count; ++k) {
    const int64_t target = targets[k] * target_step + k * target_drift;
    const auto value = elements.Get(values, sources != nullptr ? sources[k] : k * source_step);
    elements.Set(result, target, Combined<kCombine>(elements.Get(result, target), value));
  }
  for (int64_t k = 0; run > 1 && k < count; ++k) {
    if (const int64_t next = k + kAhead; next < count && sources != nullptr) {
      if (targets[next] != targets[next - 1]) FetchRun(result, targets[next], run, width);
      FetchRun(values, sources[next], run, width);
    }
    std::byte* const to = result + (targets[k] * target_step + k * target_drift) * width;
    const std::byte* const from =
        values + (sources != nullptr ? sources[k] : k * source_step) * width;
    if (kCombine == ScalarOp::kNone) {
      std::memcpy(to, from, run * width);
      continue;
    }
    for (int64_t i = 0; i < run; ++i)
      elements.Set(to, i, Combined<kCombine>(elements.Get(to, i), elements.Get(from, i)));
  }
}

}  // namespace

ApplyUpdates ApplierFor(ScalarOp combine, DType dtype) {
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
