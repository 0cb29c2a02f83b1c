#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "frit/frontend/program.h"
#include "frit/ir/io/files.h"

namespace frit::frontend {

struct LoadOptions {
  // The inputs' types, by name. They bind a model's symbolic dimensions. A dimension that none of
  // them binds keeps the size that the model was exported with.
  std::map<std::string, TensorType> input_types;
  // The inputs' values, by name. Only inputs that may decide a shape are read, such as a dynamic
  // Python int. A run then fails if such an input has another value.
  NamedTensors input_values;
  // If set, receives each warning.
  std::function<void(std::string_view)> warn;
  // If set, receives the name of each input whose value the importer looks for in `input_values`,
  // whether or not it is there. Another value of such an input needs another program.
  std::function<void(std::string_view)> on_value_needed;
  // What torch.get_default_dtype() gave when a .pt2 file was exported. It is used only if the
  // file's own ops do not show it.
  DType default_dtype = DType::kF32;
  // Also warns of signs that the file lacks something which training needs.
  bool for_training = false;
  // Keeps the model's symbolic sizes as symbols. `input_types` and `input_values` then only give
  // their hints. An importer that knows no symbols may ignore this.
  bool symbolic = false;
  // The custom ops of a .pt2 file, such as "mylib.f.default", that Python's `call_back` asks for.
  std::vector<std::string> called_back;
};

// Reads a model with the importer that is registered for the file's extension.
absl::StatusOr<Program> LoadProgram(const std::string& path, const LoadOptions& options = {});
absl::StatusOr<Program> LoadProgram(const MappedFile& file, const LoadOptions& options = {});

struct DeclaredInput {
  std::string name;
  // Whether `LoadOptions::input_types` may choose any of its sizes.
  bool is_symbolic = false;
};

// The model's inputs, in its order. Like `LoadProgram`, this reads the files that the model refers
// to, which `file` then keeps for later imports.
absl::StatusOr<std::vector<DeclaredInput>> DeclaredInputs(const MappedFile& file);

struct Importer {
  // In lower case, such as ".pt2".
  std::string extension;
  // Such as "a torch.export archive".
  std::string description;
  // Optional. Whether the contents look like this format, which explains a mislabelled file.
  std::function<bool(std::string_view contents)> recognizes;
  // Throws on bad input. The functions in `options` are never null here.
  std::function<Program(const MappedFile& file, const LoadOptions& options)> import;
  // Optional. Without it, the inputs are those of an import with no options, and none is symbolic.
  std::function<std::vector<DeclaredInput>(const MappedFile& file)> declared_inputs;
};

// Returns true, so that it can initialise a static in a target with `alwayslink`.
bool RegisterImporter(Importer importer);

}  // namespace frit::frontend
