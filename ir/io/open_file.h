#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <string>

#include "frit/ir/io/descriptor.h"

namespace frit {

// A regular file to read parts of. Replacing or deleting it does no harm. Errors are thrown, and
// name it.
class OpenFile {
 public:
  explicit OpenFile(const std::string& path);
  // `path` is used only as the file's name, in messages.
  OpenFile(Descriptor descriptor, std::string path);

  const std::string& path() const { return path_; }
  int64_t size() const { return opened_.st_size; }

  // Fails if the file has been written since it was opened.
  void Read(int64_t offset, int64_t bytes, void* to) const;
  // Fewer bytes if the file ends first.
  std::string ReadText(int64_t offset, int64_t bytes) const;
  // The first position from `offset` on that is not in a hole of a sparse file. If there is none,
  // the file's size.
  int64_t NextData(int64_t offset) const;
  void CheckUnchanged() const;

 private:
  Descriptor descriptor_;
  std::string path_;
  struct stat opened_ = {};
};

}  // namespace frit
