#include "frit/frontend/import/pt2/archive.h"

#include "absl/strings/escaping.h"
#include "absl/strings/strip.h"
#include "frit/ir/error.h"

namespace frit::pt2 {
namespace {

constexpr uint64_t kMaxTextBytes = uint64_t{1} << 30;

MappedFile Checked(MappedFile file) {
  Require(file.contents().starts_with("PK"), "not a torch.export archive, which is a zip file");
  return file;
}

}  // namespace

Archive::Archive(MappedFile file) : zip_(Checked(std::move(file))) {
  for (int64_t index = 0; index < std::ssize(zip_.names()); ++index) {
    const std::string& name = zip_.names()[index];
    entries_.emplace(name.substr(name.find('/') + 1), index);
  }
  CheckFormat();
}

void Archive::CheckFormat() {
  Require(!Has("data.pkl"), "this is a pickle from torch.save or torch.jit.save, which is never ",
          "loaded: ", kExportAgain);
  Require(!Has("serialized_exported_program.json"),
          "this old archive holds pickled weights, which are never loaded: ", kExportAgain);
  Require(Has("archive_format") && Read("archive_format") == "pt2",
          "this zip file is not a torch.export archive");
  if (const std::string version = Read("archive_version"); version != "0") {
    Unsupported("the archive's version, ", absl::CHexEscape(version.substr(0, 16)),
                ", is newer than version 0, which Frit reads");
  }
  if (Has("byteorder") && Read("byteorder") != "little") Unsupported("the archive is big-endian");

  int num_models = 0;
  for (const auto& entry : entries_) {
    std::string_view name = entry.first;
    if (absl::ConsumePrefix(&name, "models/") && absl::ConsumeSuffix(&name, ".json")) {
      model_name_ = name;
      ++num_models;
    }
  }
  Require(num_models > 0, "the archive holds no exported program: ", kExportAgain);
  if (num_models > 1) Unsupported("the archive holds ", num_models, " programs: save each alone");
}

int64_t Archive::IndexOf(std::string_view name) const {
  const auto found = entries_.find(name);
  Require(found != entries_.end(), "the archive lacks ", name);
  return found->second;
}

std::string Archive::Read(std::string_view name) const {
  const uint64_t size = zip_.SizeOf(IndexOf(name));
  Require(size <= kMaxTextBytes, name, " is past the limit of ", kMaxTextBytes, " bytes");
  std::string text(size, '\0');
  zip_.Read(IndexOf(name), text.data());
  return text;
}

Tensor Archive::Map(std::string_view name, DType dtype) const {
  return zip_.Elements(IndexOf(name), dtype);
}

}  // namespace frit::pt2
