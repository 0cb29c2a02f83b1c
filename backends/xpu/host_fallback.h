#pragma once

#include "frit/backends/xpu/device.h"
#include "frit/hlir/backend.h"

// The device's memory as the runtime sees it, and the way that the host's kernels reach it.
namespace frit::xpu {

std::shared_ptr<runtime::Device> AsRuntimeDevice(std::shared_ptr<Device> device);

// Runs a kernel of the cpu target on copies of its buffers. Its constants stay on the host.
hlir::BuiltKernel OnTheHost(const hlir::BuiltKernel& built);

}  // namespace frit::xpu
