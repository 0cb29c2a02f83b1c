#pragma once

#include <filesystem>
#include <map>

#include "frit/ir/io/files.h"
#include "onnx/onnx_pb.h"

namespace frit::onnx_import {

// Reads the tensors of one model, whose elements may be in files beside it.
class TensorReader {
 public:
  explicit TensorReader(std::filesystem::path model) : model_(std::move(model)) {}

  Tensor Read(const onnx::TensorProto& proto);
  // A sparse tensor, with its zeros.
  Tensor Read(const onnx::SparseTensorProto& proto);

 private:
  Tensor ReadExternal(const onnx::TensorProto& proto, const TensorType& type);
  const MappedFile& OpenBeside(const std::string& location);

  std::filesystem::path model_;
  std::map<std::string, MappedFile> files_;
};

int DTypeCode(DType dtype);

}  // namespace frit::onnx_import
