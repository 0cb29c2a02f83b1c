// Imports .onnx files. This file handles the model: its opset, weights, inputs and outputs.

#include <algorithm>

#include "absl/strings/str_join.h"
#include "frit/frontend/import/onnx/child_process.h"
#include "frit/frontend/import/onnx/scope.h"
#include "onnx/checker.h"
#include "onnx/defs/schema.h"
#include "onnx/shape_inference/implementation.h"
#include "onnx/version_converter/convert.h"

namespace frit::onnx_import {
namespace {

// Older models are upgraded to this one by the ONNX library.
constexpr int kOldestOpset = 13;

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
  return std::ranges::count(graph.initializer(), name, &onnx::TensorProto::name) > 0;
}

// The upgrade copies the model several times, so it sees a large weight only as an input.
NamedTensors TakeWeights(onnx::GraphProto& graph, TensorReader& reader) {
  constexpr int64_t kMostKeptElements = 2 * kMaxRank;
  NamedTensors weights;
  for (const onnx::SparseTensorProto& sparse : graph.sparse_initializer()) {
    weights[sparse.values().name()] = reader.Read(sparse);
  }
  graph.clear_sparse_initializer();
  for (onnx::TensorProto& proto : *graph.mutable_initializer()) {
    const std::string name = proto.name();
    const Tensor& tensor = weights[name] = reader.Read(proto);
    if (tensor.num_elements() > kMostKeptElements) onnx::TensorProto().Swap(&proto);
  }
  auto& kept = *graph.mutable_initializer();
  kept.erase(std::remove_if(kept.begin(), kept.end(), [](const auto& t) { return !t.has_name(); }),
             kept.end());
  return weights;
}

// The library's converter trusts its input, and crashes on a bad model.
onnx::ModelProto Converted(onnx::ModelProto& model, int opset) {
  constexpr char kSuccess = '+';
  const auto attempt = [&](absl::FunctionRef<std::string()> work) {
    return InChildProcess(1 + static_cast<int64_t>(model.ByteSizeLong() / 10'000), [&] {
      const absl::StatusOr<std::string> result = Guard(work);
      return result.ok() ? kSuccess + *result : absl::StrCat(": ", result.status().message());
    });
  };
  // The schemas are made on first use, which should be once and not in each child.
  onnx::OpSchemaRegistry::Schema("Abs");
  std::optional<std::string> answer = attempt([&] {
    // Some upgrades depend on shapes.
    onnx::shape_inference::InferShapes(model);
    return onnx::version_conversion::ConvertVersion(model, kOldestOpset).SerializeAsString();
  });
  onnx::ModelProto converted;
  if (answer && answer->starts_with(kSuccess) && converted.ParseFromString(answer->substr(1)))
    return converted;
  if (!answer) answer = attempt([&] { return onnx::checker::check_model(model), ""; });
  Unsupported("its opset, ", opset, ", cannot be upgraded to ", kOldestOpset,
              answer && !answer->starts_with(kSuccess)
                  ? *answer
                  : ": ONNX's converter crashes or does not finish");
}

void Upgrade(onnx::ModelProto& model, NamedTensors& weights, TensorReader& reader) {
  const int opset = OpsetOf(model.opset_import());
  const int newest =
      onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at(onnx::ONNX_DOMAIN).second;
  if (opset > newest)
    Unsupported("its opset, ", opset, ", is newer than ", newest, ", which Frit reads");
  if (opset >= kOldestOpset || opset == 0) return;
  onnx::GraphProto& graph = *model.mutable_graph();
  for (const auto& [name, tensor] : weights) {
    if (std::ranges::count(graph.input(), name, &onnx::ValueInfoProto::name) > 0) continue;
    onnx::ValueInfoProto& input = *graph.add_input();
    input.set_name(name);
    onnx::TypeProto::Tensor& type = *input.mutable_type()->mutable_tensor_type();
    type.set_elem_type(DTypeCode(tensor.dtype()));
    onnx::TensorShapeProto& shape = *type.mutable_shape();
    for (int64_t size : tensor.shape()) shape.add_dim()->set_dim_value(size);
  }
  model = Converted(model, opset);
  // The upgrade turns some attributes into initializers.
  for (const onnx::TensorProto& proto : model.graph().initializer()) {
    if (!weights.contains(proto.name())) weights[proto.name()] = reader.Read(proto);
  }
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
  // Passes match a fill as a number.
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
  TensorReader reader(file.path());
  NamedTensors weights = TakeWeights(*model.mutable_graph(), reader);
  const int file_opset = OpsetOf(model.opset_import());
  Upgrade(model, weights, reader);
  CheckOpsAreSupported(model);

  frontend::Program program;
  Module& module = program.module();
  KnownValues known(module, options);
  ModelState state{model, module, known, reader, file_opset};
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
  // A caller that compiles only once it has inputs should not wait until then for this.
  if (OpsetOf(model.opset_import()) >= kOldestOpset) CheckOpsAreSupported(model);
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
