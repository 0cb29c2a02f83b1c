#pragma once

#include <functional>

#include "frit/backends/cuda/driver/driver.h"

namespace frit::cuda {

// A double of the driver, for an sm_90 GPU whose memory is the host's. Linking it replaces the real
// one. It starts with no functions for modules and kernels, which an emulation may add.
DriverApi& HostDriver();

// Runs `work` now, or at each replay if the stream is being captured. So it must own its arguments.
CUresult EnqueueOnHost(CUstream stream, std::function<void()> work);

// How many recorded graphs have been launched.
int64_t HostGraphLaunches();

}  // namespace frit::cuda
