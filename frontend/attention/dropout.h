#pragma once

#include <cmath>
#include <cstdint>

#include "frit/ir/tensor/random.h"

// Which of attention's weights are dropped. The decomposition and the CPU's kernels agree on it.
//
// Each row gets a word from SplitMix64. A weight's bits are that word plus its key's position times
// `kKeyStep`, mixed by a hash that is cheap in vectors. Their top 24 decide.
namespace frit::frontend::dropout {

inline constexpr uint32_t kKeyStep = kRandomIncrement >> 32;
// MurmurHash3's.
inline constexpr int kShifts[] = {16, 13};
inline constexpr uint32_t kMultipliers[] = {0x85ebca6b, 0xc2b2ae35};
inline constexpr int kUnusedBits = 8;

// Rows are counted over the batch axes and the queries.
inline uint32_t WordOfRow(uint64_t seed, uint64_t row) {
  uint64_t bits = seed + row * kRandomIncrement;
  bits = (bits ^ (bits >> 30)) * kRandomMultipliers[0];
  return ((bits ^ (bits >> 27)) * kRandomMultipliers[1]) >> 32;
}

// A weight whose bits are below this is dropped.
inline int32_t Threshold(double share) {
  return static_cast<int32_t>(std::ceil(share * (1 << (32 - kUnusedBits))));
}

// What the others are multiplied by.
inline double Factor(double share) { return share == 1 ? 0 : 1 / (1 - share); }

}  // namespace frit::frontend::dropout
