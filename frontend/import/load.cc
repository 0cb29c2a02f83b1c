#include "frit/frontend/import/load.h"

#include <filesystem>

#include "absl/strings/ascii.h"
#include "frit/ir/error.h"
#include "frit/ir/verifier.h"

namespace frit::frontend {
namespace {

std::map<std::string, Importer>& Importers() {
  static auto* importers = new std::map<std::string, Importer>;
  return *importers;
}

// Empty if the contents give no clue.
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

}  // namespace

absl::StatusOr<Program> LoadProgram(const std::string& path, const LoadOptions& options) {
  return Guard([&] {
    const MappedFile file = OrThrow(MappedFile::Open(path));
    const Importer& importer = ImporterFor(file);
    LoadOptions complete = options;
    if (!complete.warn) complete.warn = [](std::string_view) {};
    try {
      Program program = importer.import(file, complete);
      OrThrow(Verify(program.module()));
      return program;
    } catch (const Error& error) {
      // A parser's own messages start with the file and the line.
      if (error.status().message().starts_with(path + ":")) throw;
      throw error.Within(path);
    }
  });
}

bool RegisterImporter(Importer importer) {
  const std::string extension = importer.extension;
  Require(Importers().emplace(extension, std::move(importer)).second, "the extension ", extension,
          " is registered twice");
  return true;
}

}  // namespace frit::frontend
