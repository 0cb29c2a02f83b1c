#pragma once

#include <cstddef>

#include "frit/runtime/device_tensor.h"

// A model is bound by its inputs' types, and reads an input's elements only if they decide a shape.
// So a tensor on a device is represented by one that has its type and no elements.
namespace frit::compiler {

alignas(64) inline std::byte no_elements;

inline Tensor StandInFor(const runtime::DeviceTensor& tensor) {
  if (!tensor) return {};
  return Tensor(tensor.type(), tensor.is_in_host_memory() ? tensor.data() : &no_elements);
}

inline bool IsStandIn(const Tensor& tensor) { return tensor.data() == &no_elements; }

}  // namespace frit::compiler
