#include "frit/frontend/import/pt2/archive.h"

#include <zip.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "absl/strings/strip.h"
#include "frit/ir/error.h"

namespace frit::pt2 {
namespace {

constexpr uint64_t kMaxTextBytes = uint64_t{1} << 30;

zip_stat_t Stat(zip* archive, uint64_t index) {
  zip_stat_t stat;
  Require(zip_stat_index(archive, index, 0, &stat) == 0,
          "the archive is damaged: ", zip_strerror(archive));
  return stat;
}

}  // namespace

Archive::Archive(MappedFile file) : file_(std::move(file)), zip_(nullptr, zip_discard) {
  const std::string_view bytes = file_.contents();
  Require(bytes.starts_with("PK"), "not a torch.export archive, which is a zip file");
  zip_error_t error;
  zip_error_init(&error);
  const absl::Cleanup finisher = [&] { zip_error_fini(&error); };
  source_ = zip_source_buffer_create(bytes.data(), bytes.size(), 0, &error);
  if (source_ != nullptr) zip_.reset(zip_open_from_source(source_, ZIP_RDONLY, &error));
  if (zip_ == nullptr) {
    zip_source_free(source_);
    Fail("the archive is truncated or damaged: ", zip_error_strerror(&error));
  }
  for (int64_t index = 0; index < zip_get_num_entries(zip_.get(), 0); ++index) {
    const std::string_view name = Stat(zip_.get(), index).name;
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

uint64_t Archive::IndexOf(std::string_view name) const {
  const auto found = entries_.find(name);
  Require(found != entries_.end(), "the archive lacks ", name);
  return found->second;
}

void Archive::ReadStart(std::string_view name, void* to, uint64_t size) const {
  const uint64_t index = IndexOf(name);
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> entry(
      zip_fopen_index(zip_.get(), index, 0), zip_fclose);
  if (entry == nullptr) Fail(name, " is damaged: ", zip_strerror(zip_.get()));
  // libzip compares the checksum when a read meets the end.
  char beyond = 0;
  if (zip_fread(entry.get(), to, size) != static_cast<int64_t>(size) ||
      (size == Stat(zip_.get(), index).size && zip_fread(entry.get(), &beyond, 1) != 0)) {
    Fail(name, " is damaged: ", zip_file_strerror(entry.get()));
  }
}

std::string Archive::Read(std::string_view name) const {
  const uint64_t size = Stat(zip_.get(), IndexOf(name)).size;
  Require(size <= kMaxTextBytes, name, " is past the limit of ", kMaxTextBytes, " bytes");
  std::string text(size, '\0');
  ReadStart(name, text.data(), size);
  return text;
}

Tensor Archive::Map(std::string_view name, DType dtype) const {
  const zip_stat_t stat = Stat(zip_.get(), IndexOf(name));
  Require(stat.size <= kMaxElements && stat.size % ByteWidth(dtype) == 0, name,
          " is damaged: ", stat.size, " bytes are not a list of ", dtype);
  const TensorType type{dtype, {static_cast<int64_t>(stat.size) / ByteWidth(dtype)}};
  if (stat.comp_method != ZIP_CM_STORE || stat.size <= 1) {
    Tensor copy(type);
    ReadStart(name, copy.data(), stat.size);
    return copy;
  }
  // libzip does not say where an entry's data starts, but reading its first byte shows it.
  char first = 0;
  ReadStart(name, &first, 1);
  const uint64_t start = zip_source_tell(source_) - 1;
  const std::string_view bytes = file_.contents();
  Require(start < bytes.size() && stat.size <= bytes.size() - start && stat.size == stat.comp_size,
          name, " is truncated");
  return file_.TensorAt(bytes.substr(start, stat.size), type);
}

}  // namespace frit::pt2
