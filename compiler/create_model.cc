#include "frit/compiler/create_model.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "frit/compiler/variants/compiling_model.h"
#include "frit/ir/core/specialize.h"
#include "frit/ir/error.h"
#include "frit/ir/process/fork.h"

namespace frit {

using frontend::LoadOptions;
using frontend::Program;

absl::StatusOr<ModelEntry> EntryOfFile(const MappedFile& file, LoadOptions options) {
  return Guard([&] {
    const std::vector<frontend::DeclaredInput> inputs = OrThrow(frontend::DeclaredInputs(file));
    Strings names;
    for (const frontend::DeclaredInput& input : inputs) names.push_back(input.name);
    const auto load = [file, options = std::move(options)](const LoadOptions& wanted) {
      LoadOptions merged = options;
      if (!wanted.input_types.empty()) {
        merged.input_types = wanted.input_types;
        merged.input_values = wanted.input_values;
      }
      merged.symbolic = wanted.symbolic;
      merged.on_value_needed = [&](std::string_view name) {
        if (options.on_value_needed) options.on_value_needed(name);
        if (wanted.on_value_needed) wanted.on_value_needed(name);
      };
      return frontend::LoadProgram(file, merged);
    };
    return ModelEntry{
        .load = load,
        .input_names = std::move(names),
        .has_symbolic_inputs = std::ranges::any_of(inputs, &frontend::DeclaredInput::is_symbolic)};
  });
}

ModelEntry EntryOfProgram(Program program) {
  const auto shared = std::make_shared<const Program>(std::move(program));
  Strings names;
  for (Value input : shared->module().body().inputs()) names.push_back(input.name());
  const auto load = [shared](const LoadOptions& wanted) {
    return Guard([&] {
      const Module& module = shared->module();
      return Program(
          WithHints(module, SymbolValuesFor(module, wanted.input_types, wanted.input_values)));
    });
  };
  return {.load = load,
          .input_names = std::move(names),
          .has_symbolic_inputs = shared->module().has_symbols()};
}

absl::StatusOr<Model> CreateModel(std::vector<ModelEntry> entries, ModelOptions options) {
  const DelayForks delay;
  return Guard([&] {
    return Model(
        std::make_shared<compiler::CompilingModel>(std::move(entries), std::move(options)));
  });
}

absl::StatusOr<Model> CreateModel(Program program, ModelOptions options) {
  return CreateModel(std::vector{EntryOfProgram(std::move(program))}, std::move(options));
}

absl::StatusOr<Model> CreateModel(const std::string& path, ModelOptions options) {
  return Guard([&] {
    ModelEntry entry =
        OrThrow(EntryOfFile(OrThrow(MappedFile::Open(path)), {.warn = options.warn}));
    return OrThrow(CreateModel(std::vector{std::move(entry)}, std::move(options)));
  });
}

}  // namespace frit
