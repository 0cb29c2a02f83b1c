#include "frit/ir/io/zip_file.h"

#include <libdeflate.h>
#include <zip.h>

#include "absl/cleanup/cleanup.h"
#include "frit/ir/error.h"
#include "frit/ir/io/file_copy.h"

namespace frit {
namespace {

zip_stat_t Stat(zip* archive, uint64_t index) {
  zip_stat_t stat;
  Require(zip_stat_index(archive, index, 0, &stat) == 0,
          "the archive is damaged: ", zip_strerror(archive));
  return stat;
}

bool AddEntry(zip* archive, const std::string& name, const std::vector<std::string_view>& pieces) {
  std::vector<zip_buffer_fragment_t> fragments;
  for (const std::string_view piece : pieces) {
    fragments.push_back(
        {reinterpret_cast<uint8_t*>(const_cast<char*>(piece.data())), piece.size()});
  }
  zip_source_t* source = zip_source_buffer_fragment(archive, fragments.data(), fragments.size(), 0);
  const int64_t index = zip_file_add(archive, name.c_str(), source, ZIP_FL_ENC_UTF_8);
  if (index < 0) zip_source_free(source);
  // The format's first day, so that equal contents give equal files.
  constexpr uint16_t kDate = 1 << 5 | 1;
  return index >= 0 && zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0 &&
         zip_file_set_dostime(archive, index, 0, kDate, 0) == 0;
}

}  // namespace

ZipFile::ZipFile(MappedFile file) : file_(std::move(file)), zip_(nullptr, zip_discard) {
  const std::string_view bytes = file_.contents();
  zip_error_t error;
  zip_error_init(&error);
  const absl::Cleanup finisher = [&] { zip_error_fini(&error); };
  source_ = zip_source_buffer_create(bytes.data(), bytes.size(), 0, &error);
  if (source_ != nullptr) zip_.reset(zip_open_from_source(source_, ZIP_RDONLY, &error));
  if (zip_ == nullptr) {
    zip_source_free(source_);
    Fail("the archive is truncated or damaged: ", zip_error_strerror(&error));
  }
  for (int64_t entry = 0; entry < zip_get_num_entries(zip_.get(), 0); ++entry) {
    names_.emplace_back(Stat(zip_.get(), entry).name);
  }
}

uint64_t ZipFile::SizeOf(int64_t entry) const { return Stat(zip_.get(), entry).size; }

void ZipFile::ReadStart(int64_t entry, void* to, uint64_t size) const {
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> opened(
      zip_fopen_index(zip_.get(), entry, 0), zip_fclose);
  if (opened == nullptr) Fail(names_[entry], " is damaged: ", zip_strerror(zip_.get()));
  // libzip compares the checksum when a read meets the end.
  char beyond = 0;
  if (zip_fread(opened.get(), to, size) != static_cast<int64_t>(size) ||
      (size == SizeOf(entry) && zip_fread(opened.get(), &beyond, 1) != 0)) {
    Fail(names_[entry], " is damaged: ", zip_file_strerror(opened.get()));
  }
}

void ZipFile::Read(int64_t entry, void* to) const { ReadStart(entry, to, SizeOf(entry)); }

Tensor ZipFile::Elements(int64_t entry, DType dtype) const {
  const std::string& name = names_[entry];
  const zip_stat_t stat = Stat(zip_.get(), entry);
  const std::string_view file = file_.contents();
  // Deflate shrinks nothing by more than this.
  constexpr uint64_t kMostCompression = 1032;
  Require(stat.size <= kMaxElements && stat.size % ByteWidth(dtype) == 0 &&
              (stat.comp_method != ZIP_CM_DEFLATE || stat.size / kMostCompression <= file.size()),
          name, " is damaged: ", stat.size, " bytes are not a list of ", dtype);
  const TensorType type{dtype, {static_cast<int64_t>(stat.size) / ByteWidth(dtype)}};
  if (stat.comp_method != ZIP_CM_STORE || stat.size <= 1) {
    Tensor copy(type);
    Read(entry, copy.data());
    CheckElements(dtype, {copy.data<char>(), stat.size});
    return copy;
  }
  // libzip does not say where an entry's data starts, but reading its first byte shows it.
  char first = 0;
  ReadStart(entry, &first, 1);
  const uint64_t start = zip_source_tell(source_) - 1;
  Require(start < file.size() && stat.size <= file.size() - start && stat.size == stat.comp_size,
          name, " is truncated");
  const std::string_view bytes = file.substr(start, stat.size);
  // libzip's own checksum is seven times as slow, and would double the time of a compilation.
  file_.copy().CheckOnce(static_cast<int64_t>(start), [&] {
    Require(libdeflate_crc32(0, bytes.data(), bytes.size()) == stat.crc, name,
            " is damaged: its checksum is wrong");
  });
  return file_.TensorAt(bytes, type);
}

void WriteZipFile(const std::string& path,
                  const std::map<std::string, std::vector<std::string_view>>& entries) {
  // libzip writes nothing for an archive with no entries, which is only its closing record.
  if (entries.empty()) {
    return OrThrow(WriteFileAtomically(path, "PK\5\6" + std::string(18, '\0')));
  }
  const std::unique_ptr<zip_source_t, void (*)(zip_source_t*)> memory(
      zip_source_buffer_create(nullptr, 0, 0, nullptr), zip_source_free);
  zip* archive = zip_open_from_source(memory.get(), ZIP_TRUNCATE, nullptr);
  if (archive == nullptr) throw std::bad_alloc();
  zip_source_keep(memory.get());
  absl::Cleanup discard = [&] { zip_discard(archive); };
  for (const auto& [name, pieces] : entries) {
    if (name.find('\0') == std::string::npos && AddEntry(archive, name, pieces)) continue;
    Fail("cannot write ", path, ": a zip file cannot hold '", name, "'");
  }
  if (zip_close(archive) != 0) Fail("cannot write ", path, ": ", zip_strerror(archive));
  std::move(discard).Cancel();

  zip_stat_t stat;
  Require(zip_source_stat(memory.get(), &stat) == 0 && zip_source_open(memory.get()) == 0,
          "cannot write ", path);
  std::string bytes(stat.size, '\0');
  Require(zip_source_read(memory.get(), bytes.data(), bytes.size()) == std::ssize(bytes),
          "cannot write ", path);
  OrThrow(WriteFileAtomically(path, bytes));
}

}  // namespace frit
