#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "frit/ir/io/open_file.h"
#include "frit/ir/tensor/tensor.h"

namespace frit {

// A file's contents as they were when it was read. A mapping of the file itself would follow later
// writes, and end the process if the file were truncated. Errors are thrown.
class FileCopy {
 public:
  explicit FileCopy(const OpenFile& file);
  FileCopy(const FileCopy&) = delete;

  const std::string& path() const { return path_; }
  std::string_view contents() const { return contents_; }

  // As `MappedFile::TensorAt`. Once this copy is destroyed, only the parts that live tensors cover
  // still take memory.
  Tensor TensorAt(std::string_view bytes, TensorType type) const;

  // Calls `check` unless it has passed for the part that starts at `offset`.
  void CheckOnce(int64_t offset, absl::FunctionRef<void()> check);

  // A file that this one refers to by `name`, such as ONNX's external data. It is read once, from
  // the path that `find` gives, so every import from this copy gets the same weights.
  const FileCopy& Companion(const std::string& name, absl::FunctionRef<std::string()> find);
  // This file, and then the companions that have been read.
  std::vector<const FileCopy*> WithCompanions() const;

 private:
  class Pages;

  std::string path_;
  std::shared_ptr<Pages> pages_;
  std::string_view contents_;
  std::shared_ptr<const void> hold_on_all_;

  mutable std::mutex mutex_;
  std::set<int64_t> checked_;
  std::map<std::string, std::unique_ptr<FileCopy>> companions_;
};

// Throws unless each bool is 0 or 1, which kernels take for granted.
void CheckElements(DType dtype, std::string_view bytes);

}  // namespace frit
