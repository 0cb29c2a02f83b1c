#include "frit/backends/cpu/routines/updates.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "frit/backends/cpu/routines/elements.h"

namespace frit::cpu::routines {
namespace {

using Batch = Updater::Batch;

template <ScalarOp kCombine, typename T>
T Combined(T x, T y) {
  if (kCombine == ScalarOp::kAdd) return static_cast<T>(Wrapping<T>(x) + Wrapping<T>(y));
  if (kCombine == ScalarOp::kMultiply) return static_cast<T>(Wrapping<T>(x) * Wrapping<T>(y));
  const T extreme = kCombine == ScalarOp::kMax ? std::max(x, y) : std::min(x, y);
  return kCombine == ScalarOp::kNone || std::isnan(y) ? y : extreme;
}

void FetchRun(const std::byte* buffer, int64_t offset, int64_t run, int64_t width) {
  // The processor follows a longer run by itself.
  constexpr int64_t kMostBytes = 1024;
  for (int64_t byte = 0; byte < std::min(run * width, kMostBytes); byte += 64)
    __builtin_prefetch(buffer + offset * width + byte);
}

template <typename Elements, ScalarOp kCombine>
void Apply(const Batch& batch, int64_t count) {
  Elements elements;
  if constexpr (requires { elements.dtype; }) elements.dtype = batch.dtype;
  std::byte* const result = batch.result;
  const std::byte* const updates = batch.updates;
  const int64_t run = batch.run;
  const auto update = [&](int64_t target, int64_t source) {
    const auto present = elements.Get(result, target);
    elements.Set(result, target, Combined<kCombine>(present, elements.Get(updates, source)));
  };
  if (run == 1) {
    for (int64_t k = 0; k < count; ++k) update(batch.targets[k], batch.sources[k]);
    return;
  }
  constexpr int64_t kAhead = 4;
  const int64_t width = ByteWidth(batch.dtype);
  for (int64_t k = 0; k < count; ++k) {
    if (k + kAhead < count) {
      FetchRun(result, batch.targets[k + kAhead], run, width);
      FetchRun(updates, batch.sources[k + kAhead], run, width);
    }
    const int64_t target = batch.targets[k];
    const int64_t source = batch.sources[k];
    if (kCombine == ScalarOp::kNone) {
      std::memcpy(result + target * width, updates + source * width, run * width);
      continue;
    }
    for (int64_t i = 0; i < run; ++i) update(target + i, source + i);
  }
}

}  // namespace

Updater::Apply Updater::ApplierFor(ScalarOp combine, DType dtype) {
  using enum ScalarOp;
  if (combine == kNone) {
    const int64_t width = ByteWidth(dtype);
    return width == 1   ? routines::Apply<PlainElements<uint8_t>, kNone>
           : width == 2 ? routines::Apply<PlainElements<uint16_t>, kNone>
           : width == 4 ? routines::Apply<PlainElements<uint32_t>, kNone>
                        : routines::Apply<PlainElements<uint64_t>, kNone>;
  }
  return WithElements(dtype, [combine]<typename Elements>(Elements) -> Apply {
    return combine == ScalarOp::kAdd        ? routines::Apply<Elements, ScalarOp::kAdd>
           : combine == ScalarOp::kMultiply ? routines::Apply<Elements, ScalarOp::kMultiply>
           : combine == ScalarOp::kMax      ? routines::Apply<Elements, ScalarOp::kMax>
                                            : routines::Apply<Elements, ScalarOp::kMin>;
  });
}

}  // namespace frit::cpu::routines
