#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

#include "frit/backends/cuda/driver/driver.h"

namespace frit::cuda {

// A double of the driver, for two GPUs whose memory is the host's. Linking it replaces the real
// one. It starts with no functions for modules and kernels, which an emulation may add.
//
// Work runs only when something waits for it, so that a missing wait or dependency shows.
DriverApi& HostDriver();

// Queues `work`, or adds it to the recording if the stream is being captured. So it must own its
// arguments. The stream must be the current context's.
CUresult EnqueueOnHost(CUstream stream, std::function<void()> work);

// Runs what all streams have queued, as time passing would.
void FinishWorkOnHost();

// The ordinal whose context is current on this thread, or -1.
int CurrentHostGpu();
bool IsCapturingOnThisThread();
// That of GPU 0 or 1, which starts as 90.
std::atomic<int>& HostCapability(int ordinal);

// Running totals.
struct HostCounts {
  std::atomic<int64_t> graph_launches;
  // The calls that made the host wait for the GPU.
  std::atomic<int64_t> waits;
  // Between the host and a GPU, either way.
  std::atomic<int64_t> transferred_bytes;
  // Less what has been freed.
  std::atomic<int64_t> allocated_bytes;
};
HostCounts& HostDriverCounts();

}  // namespace frit::cuda
