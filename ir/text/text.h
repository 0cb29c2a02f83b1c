#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "frit/ir/core/module.h"

// The text IR, which docs/text-ir.md describes.
namespace frit {

struct PrintOptions {
  // The line with the format's version and the ops' versions.
  bool header = true;
  bool result_types = true;
  // Without them, a parsed op's location is its line in the text.
  bool locations = false;
  // A constant with more elements prints as `{...}`, which does not parse.
  std::optional<int64_t> elide_constants_above;
};

// The result is verified. An error reads "file:line:column: cause".
absl::StatusOr<std::unique_ptr<Module>> ParseModule(std::string_view text,
                                                    std::string_view file_name = "<text>");

std::string PrintModule(const Module& module, const PrintOptions& options = {});

}  // namespace frit
