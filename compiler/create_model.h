#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "frit/compiler/compile.h"
#include "frit/compiler/model.h"
#include "frit/frontend/import/load.h"

namespace frit {

// One entry point of a model, and where its programs come from.
struct ModelEntry {
  std::string name = "main";
  // Gives the program for one call, as `LoadProgram` does. The model sets `input_types`,
  // `input_values`, `symbolic` and `on_value_needed`. With no types, it asks for the source's own
  // hints. Any thread that calls the model may run this, and the model keeps it to the end.
  std::function<absl::StatusOr<frontend::Program>(const frontend::LoadOptions&)> load;
  // The order of a call's inputs. A program may take any of them, in any order, and those that it
  // leaves out may be null. If absent, the model imports a program at once and takes its order.
  std::optional<std::vector<std::string>> input_names;
  // If false, every program has the same input types, so a call with others is refused at once.
  bool has_symbolic_inputs = true;
  // If present, this entry's passes, in place of `CompileOptions::optimize`.
  std::optional<passes::OptimizeOptions> optimize;
};

// An entry that imports the file. Of `options`, the types and the values only give the hints for
// when there is no call.
absl::StatusOr<ModelEntry> EntryOfFile(const MappedFile& file, frontend::LoadOptions options = {});
// An entry that gives the program other hints, as far as its guards allow.
ModelEntry EntryOfProgram(frontend::Program program);

struct ModelOptions {
  CompileOptions compile;
  // Compiles a variant for each shape, with no symbols. They still share the weights.
  bool exact_shapes = false;
  // For each entry. The one that was used longest ago makes room for another.
  int most_variants = 16;
  // If set, hears each warning, such as that a saved file serves only part of a declared range.
  std::function<void(std::string_view)> warn;
};

// Each compiles nothing until a call, `BindAtHints` or `Save` needs it.
//
// Entries share the weights that are equal. A parameter that any entry assigns is one state in
// every entry that has a parameter of its name.
absl::StatusOr<Model> CreateModel(std::vector<ModelEntry> entries, ModelOptions options = {});
absl::StatusOr<Model> CreateModel(frontend::Program program, ModelOptions options = {});
// For any file that `LoadProgram` reads.
absl::StatusOr<Model> CreateModel(const std::string& path, ModelOptions options = {});

}  // namespace frit
