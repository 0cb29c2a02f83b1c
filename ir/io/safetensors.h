#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "frit/ir/tensor.h"

namespace frit {

// The tensors are mapped from the file, which stays open while any of them lives.
absl::StatusOr<NamedTensors> ReadSafetensors(const std::string& path);

// Writes the whole file or nothing.
absl::Status WriteSafetensors(const std::string& path, const NamedTensors& tensors);

}  // namespace frit
