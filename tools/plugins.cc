#include "frit/tools/plugins.h"

#include <dlfcn.h>
#include <elf.h>

#include <cstdint>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <iostream>
#include <optional>
#include <string_view>

#include "absl/strings/strip.h"
#include "frit/ir/error.h"
#include "frit/ir/io/files.h"
#include "frit/tools/version.h"

namespace frit::tools {
namespace {

// What -lfrit makes a plugin ask for. Its symbols have the version FRIT_<Frit's version>.
constexpr char kLibrary[] = "libfrit.so.0";

std::vector<std::string>& Paths() {
  static auto* paths = new std::vector<std::string>;
  return *paths;
}

std::string_view From(std::string_view file, uint64_t offset) {
  Require(offset <= file.size(), "it is cut short or damaged");
  return file.substr(offset);
}

template <typename Record>
Record RecordAt(std::string_view file, uint64_t offset) {
  const std::string_view bytes = From(file, offset);
  Require(bytes.size() >= sizeof(Record), "it is cut short or damaged");
  Record record;
  bytes.copy(reinterpret_cast<char*>(&record), sizeof(record));
  return record;
}

// The version of Frit that a shared library was linked with, from its table of needed versions.
std::optional<std::string_view> LinkedVersion(std::string_view file) {
  Require(file.starts_with(ELFMAG), "it is not a shared library");
  const auto header = RecordAt<Elf64_Ehdr>(file, 0);
  Require(header.e_ident[EI_CLASS] == ELFCLASS64 && header.e_type == ET_DYN,
          "it is not a 64-bit shared library; build it with -shared -fPIC");
  const auto section = [&](uint64_t index) {
    return RecordAt<Elf64_Shdr>(From(file, header.e_shoff), index * sizeof(Elf64_Shdr));
  };
  for (int index = 0; index < header.e_shnum; ++index) {
    const Elf64_Shdr table = section(index);
    if (table.sh_type != SHT_GNU_verneed) continue;
    const auto text = [&](uint64_t offset) {
      const std::string_view rest = From(From(file, section(table.sh_link).sh_offset), offset);
      return rest.substr(0, rest.find('\0'));
    };
    for (std::string_view entries = From(file, table.sh_offset);;) {
      const auto needed = RecordAt<Elf64_Verneed>(entries, 0);
      if (text(needed.vn_file) == kLibrary) {
        const auto version = RecordAt<Elf64_Vernaux>(entries, needed.vn_aux);
        return absl::StripPrefix(text(version.vna_name), "FRIT_");
      }
      if (needed.vn_next == 0) break;
      entries = From(entries, needed.vn_next);
    }
  }
  return std::nullopt;
}

// Frit's classes change their layout between versions, so none of such a plugin's code may run.
void CheckVersion(const std::string& path) {
  const MappedFile file = OrThrow(MappedFile::Open(path));
  const std::optional<std::string_view> version = LinkedVersion(file.contents());
  Require(version.has_value(), "it was not linked with this version of Frit; build it with -lfrit ",
          "against the archive of Frit ", kVersion);
  Require(*version == kVersion, "it was built for Frit ", *version, ", and this is Frit ", kVersion,
          "; build it again");
}

// The dynamic loader cannot recover from an exception, so the process has to end.
[[noreturn]] void ExitAfterFailedInitialiser() {
  std::string cause = "its initialiser failed";
  try {
    if (const std::exception_ptr thrown = std::current_exception()) std::rethrow_exception(thrown);
  } catch (const std::exception& error) {
    cause = error.what();
  } catch (...) {
    cause = "its initialiser threw something that is not a std::exception";
  }
  std::cerr << "frit: cannot load the plugin " << Paths().back() << ": " << cause << "\n";
  std::_Exit(1);
}

void Load(const std::string& path) {
  // Otherwise the plugin would register with a second copy of Frit, which the command never asks.
  Require(dlopen(kLibrary, RTLD_NOW | RTLD_NOLOAD) != nullptr,
          "this build of frit takes no plugins; use bin/frit from Frit's archive");
  CheckVersion(path);
  Paths().push_back(path);
  // Whether an initialiser's exception gets out of dlopen is up to the plugin's compiler.
  const std::terminate_handler outer = std::set_terminate(ExitAfterFailedInitialiser);
  void* library = nullptr;
  try {
    library = dlopen(path.c_str(), RTLD_NOW);
  } catch (...) {
    ExitAfterFailedInitialiser();
  }
  std::set_terminate(outer);
  if (library == nullptr) Fail(absl::StripPrefix(dlerror(), path + ": "));
}

// Takes them as gflags would: after one dash or two, with "=" or as the next word, and up to "--".
std::vector<std::string> TakePluginFlags(std::vector<char*>& arguments) {
  std::vector<std::string> paths;
  for (auto next = arguments.begin(); next != arguments.end() && *next != std::string_view("--");) {
    std::string_view word = *next;
    const bool has_name =
        absl::ConsumePrefix(&word, "--plugin") || absl::ConsumePrefix(&word, "-plugin");
    if (!has_name || !(word.empty() || word.starts_with('='))) {
      ++next;
      continue;
    }
    next = arguments.erase(next);
    if (!absl::ConsumePrefix(&word, "=") && next != arguments.end()) {
      word = *next;
      next = arguments.erase(next);
    }
    Require(!word.empty(), "--plugin needs a file");
    paths.emplace_back(word);
  }
  return paths;
}

}  // namespace

void LoadPlugins(std::vector<char*>& arguments) {
  for (const std::string& name : TakePluginFlags(arguments)) {
    // dlopen would look for a name with no slash among the system's libraries.
    const std::string path = std::filesystem::absolute(name);
    try {
      Load(path);
    } catch (const Error& error) {
      throw error.Within("cannot load the plugin " + path);
    }
  }
}

const std::vector<std::string>& LoadedPlugins() { return Paths(); }

}  // namespace frit::tools
