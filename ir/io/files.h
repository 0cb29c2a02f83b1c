#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "frit/ir/tensor/tensor.h"

namespace frit {

class FileCopy;

// A file's contents as they were when it was opened, whatever then happens to the file. Copies of
// this object share the contents.
class MappedFile {
 public:
  static absl::StatusOr<MappedFile> Open(const std::string& path);

  const std::string& path() const;
  std::string_view contents() const;

  // A tensor over `bytes`, which must be a part of the contents with the size of `type`. The tensor
  // keeps them alive, and writes to it do not reach the file. The elements are copied only if they
  // are misaligned.
  Tensor TensorAt(std::string_view bytes, TensorType type) const;

  // For Frit's own readers, and not stable.
  explicit MappedFile(std::shared_ptr<FileCopy> copy) : copy_(std::move(copy)) {}
  FileCopy& copy() const { return *copy_; }

 private:
  std::shared_ptr<FileCopy> copy_;
};

// Afterwards the file either holds all of the contents, or is unchanged.
absl::Status WriteFileAtomically(const std::string& path, std::string_view contents);
absl::Status WriteFileAtomically(const std::string& path,
                                 const std::vector<std::string_view>& pieces);

}  // namespace frit
