#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "frit/backends/cpu/packed/routines.h"
#include "frit/backends/cpu/packed/simd/functions.h"
#include "frit/backends/cpu/packed/simd/matrix.h"

// Attention for a few queries, over one block of keys at a time.
namespace frit::cpu::packed::FRIT_ISA {

constexpr int64_t kFewQueriesBlock = 64;
// With four keys, or four vectors of values, their sums take three quarters of the registers.
constexpr int kQueryTile = 3 * kLanes / 8;

using BlockScores = float[kFewQueriesBlock];

// In each group of four lanes: the sums of a's two pairs, and then of b's.
template <size_t... kLane>
FRIT_INLINE Vector AddPairs(Vector a, Vector b, std::index_sequence<kLane...>) {
  return __builtin_shufflevector(a, b,
                                 (kLane / 4 * 4 + kLane % 2 * 2 + kLane / 2 % 2 * kLanes)...) +
         __builtin_shufflevector(a, b,
                                 (kLane / 4 * 4 + kLane % 2 * 2 + kLane / 2 % 2 * kLanes + 1)...);
}

FRIT_INLINE void StoreFourTotals(const Vector (&sums)[4], float* to) {
  using Four __attribute__((aligned(4))) = float __attribute__((vector_size(16)));
  constexpr auto kEach = std::make_index_sequence<kLanes>();
  const Vector all =
      AddPairs(AddPairs(sums[0], sums[1], kEach), AddPairs(sums[2], sums[3], kEach), kEach);
  Four totals =
      __builtin_shufflevector(all, all, 0, 1, 2, 3) + __builtin_shufflevector(all, all, 4, 5, 6, 7);
#if FRIT_LANES == 16
  totals += __builtin_shufflevector(all, all, 8, 9, 10, 11) +
            __builtin_shufflevector(all, all, 12, 13, 14, 15);
#endif
  *reinterpret_cast<Four*>(to) = totals;
}

// Meanwhile it fetches these keys' values, and the next block's keys.
template <typename Element, int kQueries>
[[gnu::noinline]] static void ScoreKeys(const FewQueries& few, int64_t query, int64_t start,
                                        int64_t count, BlockScores* scores) {
  const auto* keys = reinterpret_cast<const Element*>(few.keys.data) + start * few.keys.row_stride;
  const auto* values =
      reinterpret_cast<const Element*>(few.values.data) + start * few.values.row_stride;
  const int64_t key_stride = few.keys.row_stride;
  const int64_t value_stride = few.values.row_stride;
  const int64_t query_stride = few.queries.row_stride;
  const int64_t depth = few.depth;
  const float* const queries = At(few.queries, query, 0);
  for (int64_t first = 0; first < count; first += 4) {
    // Past the last key, that one is scored again.
    const Element* rows[4];
    FRIT_UNROLL for (int i = 0; i < 4; ++i) {
      rows[i] = keys + Least(first + i, count - 1) * key_stride;
      for (int64_t at = 0; query == 0 && at < depth; at += kCacheLine / sizeof(Element)) {
        __builtin_prefetch(rows[i] + kFewQueriesBlock * key_stride + at, 0, 2);
        __builtin_prefetch(values + (first + i) * value_stride + at);
      }
    }
    Vector sums[kQueries][4] = {};
    for (int64_t at = 0; at < depth; at += kLanes) {
      Vector factors[kQueries];
      FRIT_UNROLL for (int q = 0; q < kQueries; ++q) factors[q] =
          Load(queries + q * query_stride + at);
      FRIT_UNROLL for (int i = 0; i < 4; ++i) {
        Vector key = Load(rows[i] + at);
        KeepInRegister(key);
        FRIT_UNROLL for (int q = 0; q < kQueries; ++q) sums[q][i] += factors[q] * key;
      }
    }
    FRIT_UNROLL for (int q = 0; q < kQueries; ++q) StoreFourTotals(sums[q], scores[q] + first);
  }
}

// Turns the scores into weights. Returns what the earlier results must shrink by.
static float WeighScores(const FewQueries& few, int64_t query, int64_t start, int64_t count,
                         float* scores) {
  IntVector lanes;
  FRIT_UNROLL for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lane;
  // A NaN never becomes the largest, but its own weight is NaN.
  Vector most = Splat(few.largest[query]);
  for (int64_t key = 0; key < count; key += kLanes) {
    const auto mask = [&](const Strided<const float>& of) {
      return Load(At(of, start + key, query), of.row_stride, count - key);
    };
    Vector score = Load(scores + key) * few.scale;
    if (few.fill.data) {
      const Vector fill = mask(few.fill);
      score = fill == 0.f ? score : fill;
    }
    if (few.bias.data) score += mask(few.bias);
    score = lanes < static_cast<int32_t>(count - key) ? score : Splat(-__builtin_inff());
    Store(score, scores + key);
    most = score > most ? score : most;
  }
  float largest = most[0];
  FRIT_UNROLL for (int lane = 1; lane < kLanes; ++lane) largest =
      most[lane] > largest ? most[lane] : largest;
  Vector sum{};
  for (int64_t key = 0; key < count; key += kLanes) {
    const Vector weight = Math::ExpOfNegative(Load(scores + key) - largest);
    Store(weight, scores + key);
    sum += weight;
  }
  const float shrink = Math::ExpOfNegative(Splat(few.largest[query] - largest))[0];
  few.largest[query] = largest;
  float total = few.sum[query] * shrink;
  FRIT_UNROLL for (int lane = 0; lane < kLanes; ++lane) total += sum[lane];
  few.sum[query] = total;
  return shrink;
}

template <typename Element, int kQueries, int kVectors>
FRIT_INLINE void AddValues(const FewQueries& few, int64_t query, int64_t start, int64_t count,
                           int64_t column, const BlockScores* weights, const float* shrinks) {
  const int64_t stride = few.values.row_stride;
  const auto* row = reinterpret_cast<const Element*>(few.values.data) + start * stride + column;
  float* const results = few.results + query * few.value_size + column;
  Vector sums[kQueries][kVectors];
  FRIT_UNROLL for (int q = 0; q < kQueries; ++q) {
    FRIT_UNROLL for (int i = 0; i < kVectors; ++i) sums[q][i] =
        Load(results + q * few.value_size + i * kLanes) * shrinks[q];
  }
  for (int64_t key = 0; key < count; ++key, row += stride) {
    Vector factors[kQueries];
    FRIT_UNROLL for (int q = 0; q < kQueries; ++q) factors[q] = Splat(weights[q][key]);
    FRIT_UNROLL for (int i = 0; i < kVectors; ++i) {
      Vector value = Load(row + i * kLanes);
      KeepInRegister(value);
      FRIT_UNROLL for (int q = 0; q < kQueries; ++q) sums[q][i] += factors[q] * value;
    }
  }
  FRIT_UNROLL for (int q = 0; q < kQueries; ++q) {
    FRIT_UNROLL for (int i = 0; i < kVectors; ++i)
        Store(sums[q][i], results + q * few.value_size + i * kLanes);
  }
}

template <typename Element, int kQueries = kQueryTile>
static void AttendToBlock(const FewQueries& few, int64_t query, int64_t queries, int64_t start,
                          int64_t count) {
  if constexpr (kQueries > 1) {
    if (queries < kQueries)
      return AttendToBlock<Element, kQueries - 1>(few, query, queries, start, count);
  }
  alignas(64) BlockScores scores[kQueries];
  // The lanes past the last key are computed too, and must hold no slow numbers.
  FRIT_UNROLL for (BlockScores& own : scores) Store(Vector{}, own + (count - 1) / kLanes * kLanes);
  ScoreKeys<Element, kQueries>(few, query, start, count, scores);
  float shrinks[kQueries];
  for (int q = 0; q < kQueries; ++q)
    shrinks[q] = WeighScores(few, query + q, start, count, scores[q]);
  int64_t column = 0;
  for (; column + 4 * kLanes <= few.value_size; column += 4 * kLanes) {
    AddValues<Element, kQueries, 4>(few, query, start, count, column, scores, shrinks);
  }
  for (; column < few.value_size; column += kLanes) {
    AddValues<Element, kQueries, 1>(few, query, start, count, column, scores, shrinks);
  }
}

static void AttendFew(const FewQueries& few) {
  for (int64_t query = 0; query < few.count; ++query) {
    few.largest[query] = -__FLT_MAX__;
    few.sum[query] = 0;
  }
  __builtin_memset(few.results, 0, few.count * few.value_size * sizeof(float));
  const int64_t tiles = (few.count + kQueryTile - 1) / kQueryTile;
  const int64_t each = (few.count + tiles - 1) / tiles;
  for (int64_t start = few.first_key; start < few.end_key; start += kFewQueriesBlock) {
    for (int64_t query = 0; query < few.count; query += each) {
      (few.are_f16 ? AttendToBlock<uint16_t>
                   : AttendToBlock<float>)(few, query, Least(each, few.count - query), start,
                                           Least(kFewQueriesBlock, few.end_key - start));
    }
  }
}

}  // namespace frit::cpu::packed::FRIT_ISA
