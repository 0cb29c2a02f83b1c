#include "frit/python/extension/files.h"

// Python's header must come before the system's.

#include <fcntl.h>

#include "absl/crc/crc32c.h"
#include "frit/ir/io/file_copy.h"
#include "frit/ir/io/tensor_files.h"

namespace frit::python {

MappedFile ReadFile(int64_t descriptor, const std::string& path) {
  return WithoutGil([&] {
    const OpenFile file(Descriptor(fcntl(static_cast<int>(descriptor), F_DUPFD_CLOEXEC, 0)), path);
    return MappedFile(std::make_shared<FileCopy>(file));
  });
}

int64_t SizeOf(const MappedFile& file) { return std::ssize(file.contents()); }

Bytes PartOf(const MappedFile& file, int64_t offset, int64_t bytes) {
  return {std::string(file.contents().substr(std::min(offset, SizeOf(file)), bytes))};
}

std::vector<Bytes> PathsOf(const MappedFile& file) {
  std::vector<Bytes> paths;
  for (const FileCopy* copy : file.copy().WithCompanions()) paths.push_back({copy->path()});
  return paths;
}

Ints ChecksumsOf(const MappedFile& file) {
  return WithoutGil([&] {
    Ints checksums;
    for (const FileCopy* copy : file.copy().WithCompanions()) {
      checksums.push_back(static_cast<uint32_t>(absl::ComputeCrc32c(copy->contents())));
    }
    return checksums;
  });
}

NamedTensors ReadTensors(const std::string& path) {
  return WithoutGil([&] { return ReadTensorFile(path); });
}

std::vector<Bytes> PathsOfTensors(const std::string& path) {
  std::vector<Bytes> paths;
  for (std::string& part : PathsOfTensorFile(path)) paths.push_back({std::move(part)});
  return paths;
}

}  // namespace frit::python
