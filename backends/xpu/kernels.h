#pragma once

#include "frit/backends/xpu/device.h"
#include "frit/hlir/backend.h"

namespace frit::xpu {

// For an `fc_xpu`, a `conv2d_xpu` or a `find_max_xpu` with no empty operand or result.
hlir::BuiltKernel BuildKernel(const Op& op, std::shared_ptr<Device> device, int host_threads);

}  // namespace frit::xpu
