#pragma once

#include <memory>

#include "frit/runtime/kernel.h"

namespace frit::compiler {

// Copies its one read to its one write.
std::shared_ptr<const runtime::Kernel> CopyKernel(int64_t bytes, const runtime::Device& device);
// Sets every byte of its one write.
std::shared_ptr<const runtime::Kernel> FillKernel(uint8_t value, int64_t bytes,
                                                  const runtime::Device& device);

}  // namespace frit::compiler
