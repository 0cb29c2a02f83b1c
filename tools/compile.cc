#include <algorithm>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "frit/compiler/file_writer.h"
#include "frit/compiler/variants/call_pattern.h"
#include "frit/ir/error.h"
#include "frit/tools/command.h"
#include "frit/tools/model.h"
#include "frit/tools/outputs.h"
#include "frit/tools/shapes_text.h"
#include "gflags/gflags.h"

DECLARE_string(entry);
DECLARE_string(output);

namespace frit::tools {
namespace {

struct NamedPath {
  // Empty if the word gives none.
  std::string name;
  std::string path;
};

// NAME=PATH, unless a file has the whole word as its name.
NamedPath Split(const std::string& word) {
  const std::string name = word.substr(0, word.find('='));
  const auto suits = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '-'; };
  std::error_code unknown;
  if (name == word || name.empty() || !std::ranges::all_of(name, suits) ||
      std::filesystem::exists(word, unknown)) {
    return {"", word};
  }
  return {name, word.substr(name.size() + 1)};
}

// Empty for a file of one entry with fixed shapes, of which there is nothing to say.
std::string ShapesServed(const fritx::LoadedFile& file) {
  std::string text;
  bool is_plain = file.entries().size() == 1;
  for (const fritx::LoadedFile::Entry& entry : file.entries()) {
    for (const fritx::LoadedFile::Variant& variant : entry.variants) {
      const std::unique_ptr<Module> outline = variant.Outline();
      is_plain = is_plain && !outline->has_symbols();
      text += ShapesText(entry.name, compiler::CallPattern(*outline, variant.values).signature());
    }
  }
  return is_plain ? "" : text;
}

// Refits a compiled file to this machine and this version of Frit, within the same instruction set.
std::string Refit(const std::string& path) {
  RefuseCompilingFlags(path);
  Require(FLAGS_entry.empty(), path, " is compiled already, so --entry cannot change it");
  fritx::LoadedFile file(path);
  compiler::Refit(file, FLAGS_output, CompileOptionsFromFlags());
  return ShapesServed(file);
}

// Returns whether the file has several entries, or any symbol.
bool Save(const std::vector<NamedPath>& models) {
  std::vector<ModelEntry> entries;
  bool has_entry = FLAGS_entry.empty();
  for (const auto& [name, path] : models) {
    Require(!name.empty() || models.size() == 1,
            "each of several models needs a name, as in NAME=", path);
    Require(name.empty() || !IsCompiledFile(path), path,
            " is compiled already, so it cannot become an entry of another file");
    const bool is_chosen = FLAGS_entry.empty() ? entries.empty() : name == FLAGS_entry;
    has_entry = has_entry || is_chosen;
    entries.push_back(EntryOfPath(path, /*takes_inputs=*/is_chosen));
    if (!name.empty()) entries.back().name = name;
  }
  Require(has_entry, "--entry is '", FLAGS_entry, "', and no model is given that name");
  const ModelOptions options{.compile = CompileOptionsFromFlags(),
                             .exact_shapes = ShapesFromFlags() == Shapes::kExact,
                             .warn = Warn};
  const Model model = OrThrow(CreateModel(std::move(entries), options));
  OrThrow(model.Save(FLAGS_output));
  return models.size() > 1 || !OrThrow(model.Signature()).symbols->list().empty();
}

std::string CompileModels(const std::vector<std::string>& words) {
  std::vector<NamedPath> models;
  for (const std::string& word : words)
    CheckOutputs("compile", models.emplace_back(Split(word)).path);
  Require(IsCompiledFile(FLAGS_output),
          "`frit compile` needs --output, with a name that ends in .fritx");
  if (models.size() == 1 && models[0].name.empty() && IsCompiledFile(words[0]))
    return Refit(words[0]);
  // What the file serves is known only once it is written.
  return Save(models) ? ShapesServed(fritx::LoadedFile(FLAGS_output)) : "";
}

}  // namespace

Command CompileCommand() {
  return {.name = "compile",
          .summary = "Compiles a model, or several as entry points, to a .fritx file.",
          .flags = WithBuildFlags({"output", "entry"}),
          .run_on_several = CompileModels};
}

}  // namespace frit::tools
