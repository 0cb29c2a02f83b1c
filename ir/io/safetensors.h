#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "frit/ir/tensor/tensor.h"

namespace frit {

// Also takes an index of shards, such as model.safetensors.index.json. What later happens to the
// files does not change the tensors.
absl::StatusOr<NamedTensors> ReadSafetensors(const std::string& path);

// Writes the whole file or nothing. A training checkpoint gets checksums, which reading verifies.
absl::Status WriteSafetensors(const std::string& path, const NamedTensors& tensors);

}  // namespace frit
