// Imports .onnx files. This file handles the model: its weights, inputs and outputs.

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "frit/frontend/import/guesses.h"
#include "frit/frontend/import/onnx/inputs.h"
#include "frit/frontend/import/onnx/scope.h"
#include "frit/frontend/import/onnx/trained_weights.h"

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
    onnx::TensorProto label;
    label.set_name(proto.name());
    label.set_data_type(proto.data_type());
    label.Swap(&proto);
  }
  return weights;
}

Value WeightOf(const std::string& name, const Tensor& tensor, bool is_trained, Module& module) {
  // A single number becomes a fill, because passes recognise numbers in that form.
  if (tensor.rank() == 0) return Fill(module, {}, tensor.Get(0), tensor.dtype());
  if (tensor.dtype() == DType::kI64) return Constant(module, tensor);
  return Parameter(module, {name}, tensor, is_trained);
}

bool HasShapesFromData(const onnx::GraphProto& graph) {
  const auto is_op = [](const onnx::NodeProto& node) {
    return node.op_type() == "NonMaxSuppression" || node.op_type() == "Unique";
  };
  return std::ranges::any_of(graph.node(), [&](const onnx::NodeProto& node) {
    return is_op(node) ||
           std::ranges::any_of(node.attribute(), HasShapesFromData, &onnx::AttributeProto::g);
  });
}

template <typename Body>
void About(std::string_view kind, const std::string& name, const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    throw error.Within(absl::StrCat(kind, " '", name, "'"));
  }
}

void ImportGraph(const onnx::ModelProto& model, NamedTensors weights, TensorReader& reader,
                 const frontend::LoadOptions& options, InputTypes& types, Module& module) {
  KnownValues known(module, options);
  KnownSizes known_sizes(module, known, HasShapesFromData(model.graph()));
  ModelState state{model, module, known, known_sizes, reader};
  Scope scope(state, OpsetOf(model.opset_import()));
  std::vector<const onnx::ValueInfoProto*> inputs;
  for (const onnx::ValueInfoProto& input : model.graph().input()) {
    // An initializer is an input's default.
    if (weights.contains(input.name()) && !options.input_types.contains(input.name())) continue;
    weights.erase(input.name());
    inputs.push_back(&input);
  }
  // The inputs that are given go first, so that no size is guessed which one of them shows.
  for (const bool is_given : {true, false}) {
    for (const onnx::ValueInfoProto* input : inputs) {
      if (options.input_types.contains(input->name()) != is_given) continue;
      About("input", input->name(), [&] { types.Declare(*input); });
    }
  }
  for (const onnx::ValueInfoProto* input : inputs) {
    const std::string& name = input->name();
    About("input", name,
          [&] { scope.Define(name, module.body().AddInput(types.TypeOf(*input), name)); });
  }
  std::set<std::string_view> of_four_bits;
  for (const onnx::TensorProto& proto : model.graph().initializer()) {
    if (HasFourBits(proto)) of_four_bits.insert(proto.name());
  }
  const WeightRoles roles = RolesOfWeights(model.graph(), weights);
  if (options.for_training && !roles.doubtful.empty()) {
    options.warn(absl::StrCat("these are not trained, since they may be tables or masks: ",
                              absl::StrJoin(roles.doubtful, ", ")));
  }
  for (const auto& [name, tensor] : weights) {
    Item weight = WeightOf(name, tensor, roles.trained.contains(name), module);
    weight.has_four_bits = of_four_bits.contains(name);
    scope.Define(name, weight);
  }
  scope.ImportNodes(model.graph().node());

  Values outputs;
  std::vector<OutputName> names;
  for (const onnx::ValueInfoProto& output : model.graph().output()) {
    About("output", output.name(), [&] {
      const Value value = outputs.emplace_back(scope.Find(output.name()).tensor);
      const int code = output.has_type() ? TensorTypeOf(output).elem_type() : 0;
      if (!value) Unsupported("it is not a tensor, and only those are supported");
      if (scope.Find(output.name()).has_four_bits)
        Unsupported("the dtype int4 is not supported for an output");
      Require(code == 0 || DTypeOfCode(code) == value.dtype(), "it is ", value,
              ", which is not the dtype that the file declares");
    });
    names.push_back({output.name()});
  }
  module.SetOutputs(std::move(outputs), std::move(names));
  known.FreezeParametersRead();
}

frontend::Program Import(const MappedFile& file, const frontend::LoadOptions& options) {
  onnx::ModelProto model = Parse(file);
  CheckOpsAreSupported(model);
  TensorReader reader(file);
  const NamedTensors weights = TakeWeights(*model.mutable_graph(), reader);
  absl::Status first_failure;
  for (frontend::Guesses guesses;;) {
    frontend::Program program;
    Module& module = program.module();
    InputTypes types(module, options, guesses.hints());
    try {
      ImportGraph(model, weights, reader, options, types, module);
      return program;
    } catch (const Error& error) {
      if (types.guessed().empty() || !absl::IsInvalidArgument(error.status())) throw;
      first_failure.Update(error.status());
    }
    if (!guesses.Revise(module.symbols(), types.guessed())) {
      Fail(first_failure.message(),
           "\nThe symbolic sizes were guessed. If they are the cause, give the model its inputs.");
    }
  }
}

std::vector<frontend::DeclaredInput> DeclaredInputs(const MappedFile& file) {
  const onnx::ModelProto model = Parse(file);
  // Report unsupported ops now, since the caller may not compile until it has inputs.
  CheckOpsAreSupported(model);
  TensorReader(file).OpenExternalData(model);
  std::vector<frontend::DeclaredInput> inputs;
  for (const onnx::ValueInfoProto& input : model.graph().input()) {
    if (IsInitialized(model.graph(), input.name())) continue;
    About("input", input.name(), [&] { inputs.push_back({input.name(), !HasFixedShape(input)}); });
  }
  return inputs;
}

const bool kRegistered = frontend::RegisterImporter({.extension = ".onnx",
                                                     .description = "an ONNX model",
                                                     .import = Import,
                                                     .declared_inputs = DeclaredInputs});

}  // namespace
}  // namespace frit::onnx_import
