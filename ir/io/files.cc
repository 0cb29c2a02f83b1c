#include "frit/ir/io/files.h"

#include "frit/ir/error.h"
#include "frit/ir/io/file_copy.h"
#include "frit/ir/io/writing.h"

namespace frit {

absl::StatusOr<MappedFile> MappedFile::Open(const std::string& path) {
  return Guard([&] { return MappedFile(std::make_shared<FileCopy>(OpenFile(path))); });
}

const std::string& MappedFile::path() const { return copy_->path(); }

std::string_view MappedFile::contents() const { return copy_->contents(); }

Tensor MappedFile::TensorAt(std::string_view bytes, TensorType type) const {
  return copy_->TensorAt(bytes, std::move(type));
}

absl::Status WriteFileAtomically(const std::string& path, std::string_view contents) {
  return WriteFileAtomically(path, std::vector{contents});
}

absl::Status WriteFileAtomically(const std::string& path,
                                 const std::vector<std::string_view>& pieces) {
  return Guard([&] { WriteWhole(path, pieces); });
}

}  // namespace frit
