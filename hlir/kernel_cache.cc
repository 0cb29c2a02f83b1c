// An entry is a checksum of the rest, the whole key, and the code. Its name is only a hash, so two
// keys that collide replace each other.

#include "frit/hlir/kernel_cache.h"

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "frit/ir/io/files.h"
#include "frit/ir/process/interruption.h"

namespace frit::hlir {
namespace {

namespace fs = std::filesystem;

// Each subfolder is trimmed to its own share, so that a write never lists the whole cache.
constexpr int64_t kSubfolders = 256;
constexpr size_t kChecksumLength = 8;
constexpr int64_t kBlockBytes = 4096;
constexpr std::string_view kExtension = ".kernel";

std::string ChecksumOf(std::string_view bytes) {
  return absl::StrFormat("%08x", static_cast<uint32_t>(absl::ComputeCrc32c(bytes)));
}

std::optional<std::string> ReadEntry(const fs::path& path, std::string_view heading) {
  const std::string entry = (std::ostringstream() << std::ifstream(path).rdbuf()).str();
  std::string_view rest = std::string_view(entry).substr(std::min(kChecksumLength, entry.size()));
  if (!entry.starts_with(ChecksumOf(rest)) || !absl::ConsumePrefix(&rest, heading)) {
    return std::nullopt;
  }
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return std::string(rest);
}

// Keeps the entries that were used last. Another process may be removing them too.
void Trim(const fs::path& subfolder, int64_t max_bytes) {
  std::error_code error;
  std::vector<std::pair<fs::file_time_type, fs::path>> entries;
  for (fs::directory_iterator file(subfolder, error), end; file != end; file.increment(error)) {
    // That includes what a killed writer left.
    if (file->path().filename().string().find(kExtension) != kChecksumLength) continue;
    entries.emplace_back(file->last_write_time(error), file->path());
  }
  std::ranges::sort(entries, std::greater());
  int64_t bytes = 0;
  for (const auto& [time, path] : entries) {
    const uintmax_t size = fs::file_size(path, error);
    if (!error) bytes += RoundUp(static_cast<int64_t>(size), kBlockBytes);
    if (bytes > max_bytes) fs::remove(path, error);
  }
}

}  // namespace

std::string KernelCache::Code(const std::string& key,
                              absl::FunctionRef<std::string()> name_generator,
                              absl::FunctionRef<std::string()> generate) {
  CheckInterruption();
  if (folder_.empty()) return generate();
  const std::string heading =
      absl::StrCat(" frit kernel 1 ", name_generator(), " ", key.size(), "\n", key);
  const std::string hash = ChecksumOf(heading);
  const fs::path path = folder_ / hash.substr(0, 2) / absl::StrCat(hash, kExtension);
  if (std::optional<std::string> code = ReadEntry(path, heading)) return *std::move(code);

  std::string code = generate();
  const std::string entry = heading + code;
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  WriteFileAtomically(path, ChecksumOf(entry) + entry).IgnoreError();
  Trim(path.parent_path(), max_bytes_ / kSubfolders);
  return code;
}

}  // namespace frit::hlir
