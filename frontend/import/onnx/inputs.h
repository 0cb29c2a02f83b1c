#pragma once

#include <map>
#include <optional>
#include <string>

#include "frit/frontend/import/load.h"
#include "onnx/onnx_pb.h"

namespace frit::onnx_import {

// Throws unless the value is a tensor.
const onnx::TypeProto::Tensor& TensorTypeOf(const onnx::ValueInfoProto& value);
bool HasFixedShape(const onnx::ValueInfoProto& input);

// Gives the model's inputs their types. With `LoadOptions::symbolic`, each size that the file
// leaves open is a symbol of the module, or an expression over them.
class InputTypes {
 public:
  // `guesses` are hints, by the symbol's name, for the sizes that the options do not give.
  InputTypes(Module& module, const frontend::LoadOptions& options,
             const std::map<std::string, int64_t>& guesses)
      : module_(module), options_(options), guesses_(guesses) {}

  // A size's name may be an expression over a later input's, so all are declared first.
  void Declare(const onnx::ValueInfoProto& input);
  SymbolicType TypeOf(const onnx::ValueInfoProto& input);

  // The names of the symbols whose hints are guesses.
  const Strings& guessed() const { return guessed_; }

 private:
  struct OpenSize {
    std::string name;
    std::optional<int64_t> given;
    int64_t axis = 0;
  };

  TensorType PlainTypeOf(const onnx::ValueInfoProto& input) const;
  std::vector<OpenSize> OpenSizesOf(const onnx::ValueInfoProto& input) const;
  Size NewSymbol(const OpenSize& size);
  std::optional<Size> AsExpression(const OpenSize& size);
  Size SizeOf(const OpenSize& size);

  Module& module_;
  const frontend::LoadOptions& options_;
  const std::map<std::string, int64_t>& guesses_;
  // By their names in the file.
  std::map<std::string, Size, std::less<>> named_;
  Strings guessed_;
};

}  // namespace frit::onnx_import
