#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "frit/ir/tensor.h"

namespace frit {

// A file's contents, paged in as they are read. Copies share the mapping.
class MappedFile {
 public:
  static absl::StatusOr<MappedFile> Open(const std::string& path);

  const std::string& path() const { return path_; }
  std::string_view contents() const { return {data_.get(), size_}; }

  // The elements in `bytes`, a part of the contents with the size of `type`. The tensor keeps the
  // mapping alive, and writes to it do not reach the file. Only misaligned elements are copied.
  Tensor TensorAt(std::string_view bytes, TensorType type) const;

 private:
  MappedFile() = default;

  std::string path_;
  std::shared_ptr<char> data_;
  size_t size_ = 0;
};

// The file then holds all of the contents, or is as it was. Those who mapped it keep the old one.
absl::Status WriteFileAtomically(const std::string& path, std::string_view contents);
absl::Status WriteFileAtomically(const std::string& path,
                                 const std::vector<std::string_view>& pieces);

}  // namespace frit
