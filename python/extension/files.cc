#include "frit/python/extension/files.h"

#include <fcntl.h>

#include <algorithm>
#include <memory>

#include "absl/crc/crc32c.h"
#include "frit/ir/io/file_copy.h"
#include "frit/ir/io/tensor_files.h"
#include "frit/python/extension/gil.h"

namespace frit::python {

MappedFile ReadFile(int64_t descriptor, const std::string& path) {
  return WithoutGil([&] {
    const OpenFile file(Descriptor(fcntl(static_cast<int>(descriptor), F_DUPFD_CLOEXEC, 0)), path);
    return MappedFile(std::make_shared<FileCopy>(file));
  });
}

int64_t SizeOf(const MappedFile& file) { return std::ssize(file.contents()); }

nb::bytes PartOf(const MappedFile& file, int64_t offset, int64_t bytes) {
  return BytesOf(file.contents().substr(std::min(offset, SizeOf(file)), bytes));
}

std::vector<nb::bytes> PathsOf(const MappedFile& file) {
  std::vector<nb::bytes> paths;
  for (const FileCopy* copy : file.copy().WithCompanions()) paths.push_back(BytesOf(copy->path()));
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

void WriteFile(const MappedFile& file, const std::string& path) {
  WithoutGil([&] { OrThrow(WriteFileAtomically(path, file.contents())); });
}

NamedTensors ReadTensors(const std::string& path) {
  return WithoutGil([&] { return ReadTensorFile(path); });
}

NamedTensors ReadExamples(const std::string& path) {
  return WithoutGil(
      [&] { return ReadTensorFile(path, [] { return std::vector<std::string>{""}; }); });
}

std::vector<nb::bytes> PathsOfTensors(const std::string& path) {
  std::vector<nb::bytes> paths;
  for (const std::string& part : PathsOfTensorFile(path)) paths.push_back(BytesOf(part));
  return paths;
}

}  // namespace frit::python
