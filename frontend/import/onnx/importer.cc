// Imports .onnx files. This file handles the model: its weights, inputs and outputs.

#include <algorithm>

#include "absl/strings/str_join.h"
#include "frit/frontend/import/onnx/scope.h"

namespace frit::onnx_import {
namespace {

onnx::ModelProto Parse(const MappedFile& file) {
  if (file.contents().size() > INT_MAX) {
    Fail("an ONNX file holds less than 2 GB; a larger model keeps its weights as external data");
  }
  onnx::ModelProto model;
  Require(
      model.ParseFromString(file.contents()) && model.has_graph() && !model.opset_import().empty(),
      "this is not a whole ONNX model");
  return model;
}

bool IsInitialized(const onnx::GraphProto& graph, const std::string& name) {
  const auto name_of = [](const onnx::SparseTensorProto& sparse) { return sparse.values().name(); };
  return std::ranges::count(graph.initializer(), name, &onnx::TensorProto::name) > 0 ||
         std::ranges::count(graph.sparse_initializer(), name, name_of) > 0;
}

NamedTensors TakeWeights(onnx::GraphProto& graph, TensorReader& reader) {
  NamedTensors weights;
  for (const onnx::SparseTensorProto& sparse : graph.sparse_initializer()) {
    weights[sparse.values().name()] = reader.Read(sparse);
  }
  for (onnx::TensorProto& proto : *graph.mutable_initializer()) {
    weights[proto.name()] = reader.Read(proto);
    // Frees the stored copy, so that the weights are not all held twice.
    onnx::TensorProto().Swap(&proto);
  }
  return weights;
}

const onnx::TypeProto::Tensor& TensorTypeOf(const onnx::ValueInfoProto& value) {
  if (!value.type().has_tensor_type()) {
    Unsupported("it is a sequence, a map or an optional, and only tensors are supported");
  }
  return value.type().tensor_type();
}

bool IsFixed(const onnx::TensorShapeProto::Dimension& size) {
  return size.has_dim_value() && size.dim_value() >= 0;
}

TensorType BoundType(const onnx::ValueInfoProto& input, const frontend::LoadOptions& options) {
  const onnx::TypeProto::Tensor& declared = TensorTypeOf(input);
  TensorType type{DTypeOfCode(declared.elem_type())};
  const auto given = options.input_types.find(input.name());
  const bool is_given = given != options.input_types.end();
  Require(is_given || declared.has_shape(), "it has no shape: give the model its inputs");
  const Shape* sizes = is_given ? &given->second.shape : nullptr;
  Strings wanted;
  for (const onnx::TensorShapeProto::Dimension& size : declared.shape().dim()) {
    const size_t axis = wanted.size();
    wanted.push_back(IsFixed(size) ? absl::StrCat(size.dim_value()) : "?");
    type.shape.push_back(IsFixed(size)                   ? size.dim_value()
                         : sizes && axis < sizes->size() ? (*sizes)[axis]
                                                         : 1);
  }
  if (!declared.has_shape()) type.shape = *sizes;
  if (is_given) {
    Require(type == given->second, "it must be ", type.dtype, "[", absl::StrJoin(wanted, ","),
            "], not ", given->second);
  } else if (std::ranges::count(wanted, "?") > 0) {
    options.warn(absl::StrCat("input '", input.name(), "' has symbolic sizes, and is taken for ",
                              type, "; give the model its inputs to choose others"));
  }
  CheckShape(type.shape);
  return type;
}

Value WeightOf(const std::string& name, const Tensor& tensor, Module& module) {
  // A single number becomes a fill, because passes recognise numbers in that form.
  if (tensor.rank() == 0) return Fill(module, {}, tensor.Get(0), tensor.dtype());
  if (tensor.dtype() == DType::kI64) return Constant(module, tensor);
  // The file does not say which are trained, and which are statistics or tables.
  return Parameter(module, {name}, tensor, /*trainable=*/false);
}

template <typename Body>
void About(std::string_view kind, const std::string& name, const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    throw error.Within(absl::StrCat(kind, " '", name, "'"));
  }
}

frontend::Program Import(const MappedFile& file, const frontend::LoadOptions& options) {
  onnx::ModelProto model = Parse(file);
  CheckOpsAreSupported(model);
  TensorReader reader(file);
  NamedTensors weights = TakeWeights(*model.mutable_graph(), reader);

  frontend::Program program;
  Module& module = program.module();
  KnownValues known(module, options);
  ModelState state{model, module, known, reader};
  Scope scope(state, OpsetOf(model.opset_import()));
  for (const onnx::ValueInfoProto& input : model.graph().input()) {
    const std::string& name = input.name();
    // An initializer is an input's default.
    if (weights.contains(name) && !options.input_types.contains(name)) continue;
    weights.erase(name);
    About("input", name,
          [&] { scope.Define(name, module.body().AddInput(BoundType(input, options), name)); });
  }
  for (const auto& [name, tensor] : weights) scope.Define(name, WeightOf(name, tensor, module));
  scope.ImportNodes(model.graph().node());

  Values outputs;
  std::vector<OutputName> names;
  for (const onnx::ValueInfoProto& output : model.graph().output()) {
    About("output", output.name(), [&] {
      const Value value = outputs.emplace_back(scope.Find(output.name()).tensor);
      const int code = output.has_type() ? TensorTypeOf(output).elem_type() : 0;
      if (!value) Unsupported("it is not a tensor, and only those are supported");
      Require(code == 0 || DTypeOfCode(code) == value.dtype(), "it is ", value.type(),
              ", which is not the dtype that the file declares");
    });
    names.push_back({output.name()});
  }
  module.SetOutputs(std::move(outputs), std::move(names));
  known.FreezeParametersRead();
  return program;
}

std::vector<frontend::DeclaredInput> DeclaredInputs(const MappedFile& file) {
  const onnx::ModelProto model = Parse(file);
  // Report unsupported ops now, since the caller may not compile until it has inputs.
  CheckOpsAreSupported(model);
  TensorReader(file).OpenExternalData(model);
  std::vector<frontend::DeclaredInput> inputs;
  for (const onnx::ValueInfoProto& input : model.graph().input()) {
    if (IsInitialized(model.graph(), input.name())) continue;
    About("input", input.name(), [&] {
      const onnx::TypeProto::Tensor& type = TensorTypeOf(input);
      inputs.push_back(
          {input.name(), !type.has_shape() || !std::ranges::all_of(type.shape().dim(), IsFixed)});
    });
  }
  return inputs;
}

const bool kRegistered = frontend::RegisterImporter({.extension = ".onnx",
                                                     .description = "an ONNX model",
                                                     .import = Import,
                                                     .declared_inputs = DeclaredInputs});

}  // namespace
}  // namespace frit::onnx_import
