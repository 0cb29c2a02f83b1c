#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "frit/frontend/program.h"
#include "frit/ir/io/files.h"

namespace frit::frontend {

struct LoadOptions {
  // By input name. They bind a model's symbolic dimensions; those that none of them binds keep the
  // sizes that the model was exported with.
  std::map<std::string, TensorType> input_types;
  // By input name. Only inputs that may decide a shape are read, such as a dynamic Python int. A
  // run then fails if such an input has another value.
  NamedTensors input_values;
  // If set, receives each warning.
  std::function<void(std::string_view)> warn;
};

// Reads a model with the importer that is registered for the file's extension.
absl::StatusOr<Program> LoadProgram(const std::string& path, const LoadOptions& options = {});

struct Importer {
  // In lower case, such as ".pt2".
  std::string extension;
  // Such as "a torch.export archive".
  std::string description;
  // Optional. Whether the contents look like this format, which explains a mislabelled file.
  std::function<bool(std::string_view contents)> recognizes;
  // Throws on bad input. `options.warn` is never null here.
  std::function<Program(const MappedFile& file, const LoadOptions& options)> import;
};

// Returns true, so that it can initialise a static in a target with `alwayslink`.
bool RegisterImporter(Importer importer);

}  // namespace frit::frontend
