#include "frit/frontend/import/load.h"

#include <filesystem>

#include "absl/strings/ascii.h"
#include "frit/frontend/import/guesses.h"
#include "frit/ir/core/verifier.h"
#include "frit/ir/error.h"
#include "frit/ir/process/fork.h"

namespace frit::frontend {
namespace {

std::map<std::string, Importer>& Importers() {
  static auto* importers = new std::map<std::string, Importer>;
  return *importers;
}

// Describes the format that the contents seem to have. Empty if they give no clue.
std::string WhatItLooksLike(std::string_view contents) {
  for (const auto& [extension, importer] : Importers()) {
    if (importer.recognizes && importer.recognizes(contents)) {
      return absl::StrCat(importer.description, ", whose name must end in ", extension);
    }
  }
  if (contents.starts_with("version https://git-lfs")) return "a Git LFS pointer: run git lfs pull";
  if (contents.size() > 8 && contents.substr(4, 5) == std::string_view("\0\0\0\0{", 5)) {
    return "a safetensors file, which holds tensors but no program";
  }
  if (contents.starts_with("\x80\x02") || contents.starts_with("\x80\x04")) {
    return "a pickle, which is never loaded: export the model with torch.export.save";
  }
  return "";
}

const Importer& ImporterFor(const MappedFile& file) {
  const std::string& path = file.path();
  const auto found =
      Importers().find(absl::AsciiStrToLower(std::filesystem::path(path).extension().string()));
  if (found != Importers().end()) {
    const Importer& importer = found->second;
    Require(!file.contents().empty(), path, ": the file is empty");
    if (importer.recognizes && importer.recognizes(file.contents())) return importer;
    const std::string look = WhatItLooksLike(file.contents());
    Require(look.empty(), path, ": not ", importer.description, "; it looks like ", look);
    return importer;
  }
  std::string message = absl::StrCat(path, ": unknown kind of model file; the known kinds are:");
  for (const auto& [extension, importer] : Importers()) {
    absl::StrAppend(&message, "\n  ", extension, " (", importer.description, ")");
  }
  const std::string look = WhatItLooksLike(file.contents());
  Fail(message, look.empty() ? "" : "\nThis file looks like ", look);
}

template <typename Body>
auto NamingTheFile(const MappedFile& file, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    // A parser's own messages start with the file and the line.
    if (error.status().message().starts_with(file.path() + ":")) throw;
    throw error.Within(file.path());
  }
}

}  // namespace

absl::StatusOr<Program> LoadProgram(const std::string& path, const LoadOptions& options) {
  const absl::StatusOr<MappedFile> file = MappedFile::Open(path);
  if (!file.ok()) return file.status();
  return LoadProgram(*file, options);
}

absl::StatusOr<Program> LoadProgram(const MappedFile& file, const LoadOptions& options) {
  const DelayForks delay;
  return Guard([&] {
    const Importer& importer = ImporterFor(file);
    LoadOptions complete = options;
    if (!complete.warn) complete.warn = [](std::string_view) {};
    if (!complete.on_value_needed) complete.on_value_needed = [](std::string_view) {};
    return NamingTheFile(file, [&] {
      Program program = GuessingSizesFromData([&] { return importer.import(file, complete); });
      OrThrow(Verify(program.module()));
      return program;
    });
  });
}

absl::StatusOr<std::vector<DeclaredInput>> DeclaredInputs(const MappedFile& file) {
  const DelayForks delay;
  return Guard([&] {
    const Importer& importer = ImporterFor(file);
    if (importer.declared_inputs) {
      return NamingTheFile(file, [&] { return importer.declared_inputs(file); });
    }
    const Program program = OrThrow(LoadProgram(file));
    std::vector<DeclaredInput> inputs;
    for (const Value input : program.module().body().inputs()) inputs.push_back({input.name()});
    return inputs;
  });
}

bool RegisterImporter(Importer importer) {
  const std::string extension = importer.extension;
  Require(Importers().emplace(extension, std::move(importer)).second, "the extension ", extension,
          " is registered twice");
  return true;
}

}  // namespace frit::frontend
