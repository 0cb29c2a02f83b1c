#pragma once

#include <cstdint>

// The counter-based generator behind `uniform_random`. Every target computes these same numbers.
namespace frit {

inline constexpr uint64_t kRandomIncrement = 0x9e3779b97f4a7c15;
inline constexpr uint64_t kRandomMultipliers[] = {0xbf58476d1ce4e5b9, 0x94d049bb133111eb};

// SplitMix64's finaliser.
constexpr uint64_t MixBits(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * kRandomMultipliers[0];
  bits = (bits ^ (bits >> 27)) * kRandomMultipliers[1];
  return bits ^ (bits >> 31);
}

// The counter advances before each run.
constexpr uint64_t NextRandomCounter(uint64_t counter) {
  return MixBits(counter + kRandomIncrement);
}

// The counter in a loop's body, and in the test after it. The loop restores `outer` when it ends,
// so no later draw depends on the loop or on where it is placed.
constexpr uint64_t IterationRandomCounter(uint64_t outer, uint64_t iteration) {
  return MixBits(MixBits(outer) + iteration);
}

// In [0, 1), for the element at a row-major position.
constexpr float UniformRandomAt(uint64_t counter, uint64_t stream, uint64_t position) {
  const uint64_t bits = MixBits((counter ^ MixBits(stream)) + position * kRandomIncrement);
  return static_cast<float>(bits >> 40) * 0x1p-24f;
}

}  // namespace frit
