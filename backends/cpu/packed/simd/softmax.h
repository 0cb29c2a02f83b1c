#pragma once

#include <cstdint>

#include "frit/backends/cpu/packed/routines.h"
#include "frit/backends/cpu/packed/simd/functions.h"
#include "frit/backends/cpu/packed/simd/matrix.h"
#include "frit/frontend/attention/dropout.h"

// Attention's running softmax over blocks of keys.
namespace frit::cpu::packed::FRIT_ISA {

using Words __attribute__((aligned(4))) = uint32_t __attribute__((vector_size(4 * kLanes)));

// `bits` are rows' words plus keys' steps.
FRIT_INLINE IntVector IsKept(Words bits, const Dropout& dropout) {
  using namespace frontend::dropout;
  bits = (bits ^ (bits >> kShifts[0])) * kMultipliers[0];
  bits = (bits ^ (bits >> kShifts[1])) * kMultipliers[1];
  return __builtin_bit_cast(IntVector, bits >> kUnusedBits) >= dropout.threshold;
}

static void AddToSoftmax(const SoftmaxBlock& given) {
  const SoftmaxBlock block = given;
  for (int64_t query = 0; query < block.queries; query += kLanes) {
    float* const scores = block.scores + query;
    const auto mask = [&](const Strided<const float>& of, int64_t key) {
      return Load(At(of, key, query), of.column_stride, block.queries - query);
    };
    // A NaN never becomes the largest, but its own weight is NaN.
    Vector largest = Load(block.largest + query);
    for (int64_t key = 0; key < block.keys; ++key) {
      Vector score = Load(scores + key * kPanelWidth) * block.scale;
      if (block.fill.data) {
        const Vector fill = mask(block.fill, key);
        score = fill == 0.f ? score : fill;
      }
      if (block.bias.data) score += mask(block.bias, key);
      Store(score, scores + key * kPanelWidth);
      largest = score > largest ? score : largest;
    }
    const Vector shrink = Math::ExpOfNegative(Load(block.largest + query) - largest);
    Vector sum{};
    for (int64_t key = 0; key < block.keys; ++key) {
      const Vector weight = Math::ExpOfNegative(Load(scores + key * kPanelWidth) - largest);
      Store(weight, scores + key * kPanelWidth);
      sum += weight;
    }
    for (int64_t key = 0; block.dropout.threshold != 0 && key < block.keys; ++key) {
      const Words bits = *reinterpret_cast<const Words*>(block.dropout_words + query) +
                         static_cast<uint32_t>(block.first_key + key) * frontend::dropout::kKeyStep;
      const Vector factor = IsKept(bits, block.dropout) ? Splat(block.dropout.factor) : Vector{};
      Store(Load(scores + key * kPanelWidth) * factor, scores + key * kPanelWidth);
    }
    Store(largest, block.largest + query);
    Store(Load(block.sum + query) * shrink + sum, block.sum + query);
    for (int64_t row = 0; row < block.result_rows; ++row) {
      float* const result = block.results + row * kPanelWidth + query;
      Store(Load(result) * shrink, result);
    }
  }
}

static void FinishSoftmax(const SoftmaxBlock& block, int64_t result_rows, float least_sum) {
  for (int64_t query = 0; query < block.queries; query += kLanes) {
    const Vector sum = Load(block.sum + query);
    const Vector factor = 1.f / (least_sum > sum ? Splat(least_sum) : sum);
    for (int64_t row = 0; row < result_rows; ++row) {
      float* const result = block.results + row * kPanelWidth + query;
      Store(Load(result) * factor, result);
    }
  }
}

}  // namespace frit::cpu::packed::FRIT_ISA
