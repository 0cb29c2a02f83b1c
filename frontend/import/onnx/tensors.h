#pragma once

#include <string>

#include "frit/ir/io/files.h"
#include "onnx/onnx_pb.h"

namespace frit::onnx_import {

// Each element of such a tensor is read into a byte.
bool HasFourBits(const onnx::TensorProto& proto);

// Reads the tensors of one model, whose elements may be in files beside it.
class TensorReader {
 public:
  explicit TensorReader(MappedFile model) : model_(std::move(model)) {}

  Tensor Read(const onnx::TensorProto& proto);
  // A sparse tensor, with its zeros.
  Tensor Read(const onnx::SparseTensorProto& proto);
  // Reads now the external data that `message` refers to at any depth, so that a later import has
  // the weights that go with the model.
  void OpenExternalData(const google::protobuf::Message& message);

 private:
  Tensor ReadStored(const onnx::TensorProto& proto);
  Tensor ReadExternal(const onnx::TensorProto& proto, const TensorType& type);
  const FileCopy& OpenBeside(const std::string& location);

  MappedFile model_;
};

int DTypeCode(DType dtype);

}  // namespace frit::onnx_import
