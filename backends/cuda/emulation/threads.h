#pragma once

#include <cstdint>

namespace frit::cuda::emulation {

// What a kernel that was compiled for the host sees of the GPU. host_module.cc has its twin.
struct Machine {
  uint32_t thread;
  uint32_t block;
  void (*barrier)();
  uint64_t (*shuffle)(uint64_t value, uint32_t lane_mask);
  void (*fault)(const char* reason);
};

using Entry = void (*)(Machine* machine, void** arguments);

// Runs blocks, their warps and those warps' threads, each in shuffled order. A warp runs until it
// reaches a barrier, so without one it reads what other warps have not yet written. Throws on a
// fault.
void RunGrid(Entry entry, void** arguments, uint32_t blocks, uint32_t threads);

}  // namespace frit::cuda::emulation
