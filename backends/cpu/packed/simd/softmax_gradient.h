#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "frit/backends/cpu/packed/simd/softmax.h"

// One query's softmax and its gradient, with the keys along the vectors.
namespace frit::cpu::packed::FRIT_ISA {

FRIT_INLINE IntVector LaneNumbers() {
  IntVector numbers;
  FRIT_UNROLL for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

// x, with `other` in the lanes from `count` on.
FRIT_INLINE Vector FirstOf(Vector x, int64_t count, float other) {
  return count >= kLanes ? x : LaneNumbers() < static_cast<int32_t>(count) ? x : Splat(other);
}

FRIT_INLINE float MaskScores(const SoftmaxRow& row) {
  Vector most = Splat(-FLT_MAX);
  for (int64_t key = 0; key < row.keys; key += kLanes) {
    Vector score = FirstOf(Load(row.scores + key) * row.scale, row.visible_keys - key, -INFINITY);
    if (row.bias.data) {
      score += Load(At(row.bias, 0, key), row.bias.column_stride, row.keys - key);
      score = FirstOf(score, row.keys - key, -INFINITY);
    }
    Store(score, row.scores + key);
    most = score > most ? score : most;
  }
  float largest = most[0];
  FRIT_UNROLL for (int lane = 1; lane < kLanes; ++lane) {
    largest = most[lane] > largest ? most[lane] : largest;
  }
  return largest;
}

// Between the two loops a dropped weight is negative, which saves hashing twice. Returns the sum
// of the exponentials.
template <bool kDrops>
FRIT_INLINE float DifferentiateScores(const SoftmaxRow& row, float largest) {
  using frontend::dropout::kKeyStep;
  Words bits =
      row.dropout_word +
      (__builtin_bit_cast(Words, LaneNumbers()) + static_cast<uint32_t>(row.first_key)) * kKeyStep;
  const Vector growth = Splat(row.dropout.factor);
  Vector sums{};
  Vector products{};
  for (int64_t key = 0; key < row.keys; key += kLanes) {
    const Vector weight = Math::ExpOfNegative(Load(row.scores + key) - largest);
    Vector gradient = FirstOf(Load(row.gradients + key), row.keys - key, 0);
    if constexpr (kDrops) {
      const IntVector is_kept = IsKept(bits, row.dropout);
      bits += static_cast<uint32_t>(kLanes * kKeyStep);
      gradient *= is_kept ? growth : Vector{};
      Store(gradient, row.gradients + key);
      Store(is_kept ? weight : -weight, row.scores + key);
    } else {
      Store(weight, row.scores + key);
    }
    sums += weight;
    products += weight * gradient;
  }
  float sum = 0;
  float product = 0;
  FRIT_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
    sum += sums[lane];
    product += products[lane];
  }
  const float share = 1 / (row.least_sum > sum ? row.least_sum : sum);
  const float mean = product * share;
  for (int64_t key = 0; key < row.keys; key += kLanes) {
    Vector weight = Load(row.scores + key) * share;
    if constexpr (kDrops) {
      Store(weight < 0.f ? Vector{} : weight * growth, row.scores + key);
      weight = weight < 0.f ? -weight : weight;
    } else {
      Store(weight, row.scores + key);
    }
    const Vector of_score = weight * (Load(row.gradients + key) - mean);
    Store(FirstOf(of_score, row.visible_keys - key, 0) * row.scale, row.gradients + key);
  }
  return sum;
}

static float DifferentiateSoftmax(const SoftmaxRow& given) {
  const SoftmaxRow row = given;
  const float largest = MaskScores(row);
  const float sum = row.dropout.threshold == 0 ? DifferentiateScores<false>(row, largest)
                                               : DifferentiateScores<true>(row, largest);
  return sum >= 0 ? largest : sum;
}

}  // namespace frit::cpu::packed::FRIT_ISA
