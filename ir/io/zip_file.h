#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "frit/ir/io/files.h"

struct zip;
struct zip_source;

// Errors are thrown.
namespace frit {

// Reading an entry verifies its checksum.
class ZipFile {
 public:
  explicit ZipFile(MappedFile file);

  // An entry's number is its place here.
  const std::vector<std::string>& names() const { return names_; }
  uint64_t SizeOf(int64_t entry) const;

  void Read(int64_t entry, void* to) const;
  // As a list of elements. Unless the entry is compressed, they are not copied.
  Tensor Elements(int64_t entry, DType dtype) const;

 private:
  void ReadStart(int64_t entry, void* to, uint64_t size) const;

  MappedFile file_;
  // `zip_` owns it.
  zip_source* source_ = nullptr;
  std::unique_ptr<zip, void (*)(zip*)> zip_;
  std::vector<std::string> names_;
};

// Writes each entry from its pieces, uncompressed. The file is written whole or not at all.
void WriteZipFile(const std::string& path,
                  const std::map<std::string, std::vector<std::string_view>>& entries);

}  // namespace frit
