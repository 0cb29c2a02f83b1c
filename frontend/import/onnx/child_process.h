#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"

namespace frit::onnx_import {

// What `work` returns in a fork of this process. There is nothing if that is empty, or if it
// throws, crashes or uses more than `seconds` of processor time.
std::optional<std::string> InChildProcess(int64_t seconds, absl::FunctionRef<std::string()> work);

}  // namespace frit::onnx_import
