#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "frit/ir/core/module.h"

// The protobuf form of a module, which module.proto describes. Its files end in `.fritpb`.
namespace frit {

// Fails if the result would pass protobuf's limit of 2 GB.
absl::StatusOr<std::string> SerializeModule(const Module& module);

// The result is verified, and owns its weights. `file_name` is for errors.
absl::StatusOr<std::unique_ptr<Module>> DeserializeModule(std::string_view bytes,
                                                          std::string_view file_name = "<bytes>");

}  // namespace frit
