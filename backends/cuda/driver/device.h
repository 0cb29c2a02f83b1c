#pragma once

#include <cuda.h>

#include <memory>

#include "frit/runtime/device.h"

namespace frit::cuda {

// The first visible GPU. The driver is loaded only once memory or a stream is asked for.
std::shared_ptr<runtime::Device> GpuDevice();

// `stream` must be one of that device's. Its `Repeat` runs the work once as it is, and records it
// only on the second call, so a kernel may load modules and plan library calls when it first runs.
CUstream NativeStream(runtime::Stream& stream);

}  // namespace frit::cuda
