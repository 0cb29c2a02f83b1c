#include "frit/frontend/import/onnx/scope.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "frit/frontend/import/onnx/schemas.h"

namespace frit::onnx_import {
namespace {

using Attribute = onnx::AttributeProto;
using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

// Functions that call each other, and loops that are unrolled, can make a small file vast.
constexpr int kMaxDepth = 32;
constexpr int64_t kMaxNodes = 1 << 19;

const onnx::FunctionProto* LocalFunction(const onnx::ModelProto& model,
                                         const onnx::NodeProto& node) {
  const auto found = std::ranges::find_if(model.functions(), [&](const onnx::FunctionProto& f) {
    return f.name() == node.op_type() && f.domain() == node.domain() &&
           f.overload() == node.overload();
  });
  return found == model.functions().end() ? nullptr : &*found;
}

std::string LocationOf(const onnx::NodeProto& node) {
  if (!node.name().empty()) return absl::StrCat("node '", node.name(), "'");
  return absl::StrCat("the node that makes '", node.output().empty() ? "" : node.output(0), "'");
}

// Null if the node is unknown, or calls a function of the model.
const onnx::OpSchema* SchemaOf(const onnx::ModelProto& model, const onnx::NodeProto& node,
                               int opset) {
  if (const onnx::OpSchema* schema = StandardSchema(node, opset)) return schema;
  return LocalFunction(model, node) == nullptr ? UnofficialSchema(node) : nullptr;
}

void Verify(const onnx::OpSchema& schema, const onnx::NodeProto& node, int opset) {
  // The library refuses these outright.
  if (schema.Deprecated()) return;
  // Old exporters leave out inputs that opset 13 made optional, such as a Resize's `roi`.
  const onnx::OpSchema* later = opset < 13 ? StandardSchema(node, 13) : nullptr;
  const bool is_alike = later != nullptr && later != &schema &&
                        FindConverter(node.op_type(), opset) == FindConverter(node.op_type(), 13);
  if (!is_alike || !Guard([&] { later->Verify(node); }).ok()) schema.Verify(node);
}

void AddDefaults(const onnx::OpSchema& schema, std::map<std::string, Attribute>& defaults) {
  for (const auto& [name, attribute] : schema.attributes()) {
    if (attribute.default_value.type() == Attribute::UNDEFINED) continue;
    // Its default asks for training, but ONNX's own converter takes its absence for inference.
    if (name == "is_test") continue;
    defaults.try_emplace(name, attribute.default_value).first->second.set_name(name);
  }
}

void ListUnsupported(const onnx::ModelProto& model, const Nodes& nodes, int opset,
                     std::map<std::string, Strings>& places) {
  for (const onnx::NodeProto& node : nodes) {
    const onnx::OpSchema* schema = SchemaOf(model, node, opset);
    const bool is_defined =
        schema != nullptr && (FindConverter(FullName(node), opset) != nullptr ||
                              schema->HasFunction() || schema->HasContextDependentFunction());
    if (!is_defined && LocalFunction(model, node) == nullptr) {
      places[FullName(node)].push_back(LocationOf(node));
    }
    for (const Attribute& attribute : node.attribute()) {
      ListUnsupported(model, attribute.g().node(), opset, places);
    }
  }
}

// Every name that the graph or one nested in it reads.
void ListNamesRead(const onnx::GraphProto& graph, std::set<std::string>& names) {
  for (const onnx::NodeProto& node : graph.node()) {
    names.insert(node.input().begin(), node.input().end());
    for (const Attribute& attribute : node.attribute()) {
      if (attribute.has_g()) ListNamesRead(attribute.g(), names);
    }
  }
  for (const onnx::ValueInfoProto& output : graph.output()) names.insert(output.name());
}

// Whether the node's results have four bits because its operand has. It throws if the node would
// treat such an operand as the byte that holds it.
bool KeepsFourBits(const onnx::NodeProto& node, const Items& inputs) {
  const auto is = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, node.op_type()) > 0;
  };
  if (std::ranges::any_of(node.attribute(), HasFourBits, &Attribute::t)) return true;
  if (std::ranges::none_of(inputs, &Item::has_four_bits)) return false;
  if (is({"Identity", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Gather"}))
    return true;
  if (is({"QuantizeLinear", "DequantizeLinear", "GatherBlockQuantized", "Cast", "Shape", "Size"}))
    return false;
  Unsupported("the dtype int4 is not supported for this op");
}

onnx::TypeProto TypeProtoOf(const Item& item) {
  onnx::TypeProto type;
  const Value like =
      item.sequence && !item.sequence->empty() ? item.sequence->front() : item.tensor;
  if (!like) return type;
  onnx::TypeProto::Tensor& tensor =
      *(item.sequence ? type.mutable_sequence_type()->mutable_elem_type() : &type)
           ->mutable_tensor_type();
  tensor.set_elem_type(DTypeCode(like.dtype()));
  if (item.sequence) return type;
  onnx::TensorShapeProto& shape = *tensor.mutable_shape();
  for (const Size& size : like.sizes()) {
    onnx::TensorShapeProto::Dimension& axis = *shape.add_dim();
    if (size.is_static()) axis.set_dim_value(size.hint());
  }
  return type;
}

onnx::FunctionProto BodyOf(const onnx::OpSchema& schema, const onnx::NodeProto& node,
                           const Items& inputs, int opset) {
  if (schema.HasFunction()) {
    const onnx::FunctionProto* function = schema.GetFunction(opset);
    return *(function != nullptr ? function : schema.GetFunction());
  }
  std::vector<onnx::TypeProto> types;
  std::ranges::transform(inputs, std::back_inserter(types), TypeProtoOf);
  onnx::FunctionProto function;
  if (!schema.HasContextDependentFunction() ||
      !schema.BuildContextDependentFunction(onnx::FunctionBodyBuildContextImpl(node, types),
                                            function)) {
    Unsupported(node.op_type(), " is not supported with these arguments");
  }
  return function;
}

}  // namespace

int OpsetOf(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports,
            int otherwise) {
  for (const onnx::OperatorSetIdProto& entry : imports) {
    if (!IsStandard(entry.domain())) continue;
    if (entry.version() > NewestOpset()) {
      Unsupported("its opset, ", entry.version(), ", is newer than ", NewestOpset(),
                  ", which Frit reads");
    }
    return entry.version() > 0 ? static_cast<int>(entry.version()) : otherwise;
  }
  return otherwise;
}

void CheckOpsAreSupported(const onnx::ModelProto& model) {
  std::map<std::string, Strings> places;
  const int opset = OpsetOf(model.opset_import());
  ListUnsupported(model, model.graph().node(), opset, places);
  for (const onnx::FunctionProto& function : model.functions()) {
    ListUnsupported(model, function.node(), OpsetOf(function.opset_import(), opset), places);
  }
  std::string list;
  for (const auto& [op, own] : places)
    absl::StrAppend(&list, "\n  ", op, " at ", absl::StrJoin(own, ", "));
  if (!list.empty()) Unsupported("these ops are not supported:", list);
}

void Scope::Define(const std::string& name, Item item) {
  if (name.empty()) return;
  if (item.tensor && item.tensor.name().empty() && call_site_.empty()) item.tensor.set_name(name);
  names_[name] = std::move(item);
}

const Item& Scope::Find(const std::string& name) const {
  static const auto* absent = new Item;
  if (name.empty()) return *absent;
  const auto found = names_.find(name);
  Require(found != names_.end(), "'", name, "' is used before it is defined");
  return found->second;
}

Scope Scope::Nested() const {
  Require(depth_ < kMaxDepth, "graphs and functions nest more than ", kMaxDepth, " deep");
  Scope nested(state_, opset_);
  nested.depth_ = depth_ + 1;
  return nested;
}

onnx::NodeProto Scope::WithReferencesResolved(onnx::NodeProto proto) const {
  const auto attributes = proto.attribute();
  proto.clear_attribute();
  for (const Attribute& attribute : attributes) {
    const auto referred = attributes_.find(attribute.ref_attr_name());
    if (attribute.ref_attr_name().empty()) {
      *proto.add_attribute() = attribute;
    } else if (referred != attributes_.end()) {
      (*proto.add_attribute() = referred->second).set_name(attribute.name());
    }
  }
  // An input that the function was not given is absent here too.
  for (std::string& name : *proto.mutable_input()) {
    if (const Item& item = Find(name); !item.tensor && !item.sequence) name.clear();
  }
  return proto;
}

void Scope::ImportNodes(const Nodes& nodes) {
  for (const onnx::NodeProto& proto : nodes) {
    if (++state_.num_nodes_imported > kMaxNodes) {
      Unsupported("the model has more than ", kMaxNodes,
                  " nodes once functions and loops are expanded");
    }
    const std::string location = call_site_.empty() ? LocationOf(proto) : call_site_;
    try {
      Items inputs;
      for (const std::string& name : proto.input()) inputs.push_back(Find(name));
      const Items outputs = call_site_.empty()
                                ? Convert(proto, inputs, location)
                                : Convert(WithReferencesResolved(proto), inputs, location);
      for (int index = 0; index < proto.output_size(); ++index) {
        if (proto.output(index).empty()) continue;
        if (index >= std::ssize(outputs)) Unsupported("output ", index, " is not supported");
        Define(proto.output(index), outputs[index]);
      }
    } catch (const Error& error) {
      throw error.Within(call_site_.empty() ? absl::StrCat(FullName(proto), " at ", location)
                                            : FullName(proto));
    } catch (const std::runtime_error& error) {
      // The ONNX library threw this.
      Fail(FullName(proto), " at ", location, ": ", error.what());
    }
  }
}

Items Scope::Convert(const onnx::NodeProto& proto, const Items& inputs,
                     const std::string& location) {
  std::map<std::string, Attribute> defaults;
  const onnx::OpSchema* schema = SchemaOf(state_.model, proto, opset_);
  if (schema == nullptr) {
    const onnx::FunctionProto* function = LocalFunction(state_.model, proto);
    if (function == nullptr) Unsupported("it is not supported");
    for (const Attribute& attribute : function->attribute_proto()) {
      defaults[attribute.name()] = attribute;
    }
    return CallFunction(*function, proto, inputs, location, std::move(defaults));
  }
  Verify(*schema, proto, opset_);
  AddDefaults(*schema, defaults);
  const Converter* converter = FindConverter(FullName(proto), opset_);
  if (converter == nullptr) {
    return CallFunction(BodyOf(*schema, proto, inputs, opset_), proto, inputs, location,
                        std::move(defaults));
  }

  if (const onnx::OpSchema* newest = StandardSchema(proto, NewestOpset())) {
    AddDefaults(*newest, defaults);
  }
  Node node{state_.module, state_.known, state_.known_sizes, state_.block, FullName(proto),
            opset_,        inputs};
  for (const std::string& name : proto.output()) node.wants_output.push_back(!name.empty());
  for (const auto& [name, attribute] : defaults) AddAttribute(attribute, node);
  for (const Attribute& attribute : proto.attribute()) AddAttribute(attribute, node);
  const InsertionScope scope(*state_.block, Location(location, proto.name()));
  const GuardCause cause(GuardCause::kOp, node.op_type, location);
  const bool keeps_four_bits = KeepsFourBits(proto, inputs);
  Items outputs = (*converter)(node);
  for (Item& output : outputs) {
    output.has_four_bits |= keeps_four_bits;
    if (output.tensor) output.tensor = state_.known_sizes.Simplified(output.tensor);
  }
  return outputs;
}

void Scope::AddAttribute(const Attribute& attribute, Node& node) const {
  Argument& argument = node.attributes[attribute.name()];
  switch (attribute.type()) {
    case Attribute::INT:
      argument = attribute.i();
      return;
    case Attribute::FLOAT:
      argument = attribute.f();
      return;
    case Attribute::STRING:
      argument = attribute.s();
      return;
    case Attribute::INTS:
      argument = Ints(attribute.ints().begin(), attribute.ints().end());
      return;
    case Attribute::FLOATS:
      argument = Floats(attribute.floats().begin(), attribute.floats().end());
      return;
    case Attribute::STRINGS:
      argument = Strings(attribute.strings().begin(), attribute.strings().end());
      return;
    case Attribute::TENSOR:
      argument = state_.tensors.Read(attribute.t());
      return;
    case Attribute::SPARSE_TENSOR:
      argument = state_.tensors.Read(attribute.sparse_tensor());
      return;
    case Attribute::GRAPH:
      node.graphs[attribute.name()] = SubgraphOf(attribute.g());
      return;
    default:
      Unsupported("the kind of attribute '", attribute.name(), "' is not supported");
  }
}

Subgraph Scope::SubgraphOf(const onnx::GraphProto& graph) const {
  std::set<std::string> read;
  ListNamesRead(graph, read);
  std::erase_if(read, [&](const std::string& name) { return !names_.contains(name); });
  Subgraph subgraph;
  for (const std::string& name : read) {
    const Item& item = names_.at(name);
    if (item.tensor) subgraph.captured.push_back(item.tensor);
    if (item.sequence) std::ranges::copy(*item.sequence, std::back_inserter(subgraph.captured));
  }
  subgraph.build = [this, &graph, read](const Items& inputs, const Values& captures) {
    Require(std::ssize(inputs) == graph.input_size(), "its graph takes ", graph.input_size(),
            " inputs, not ", inputs.size());
    Scope nested = Nested();
    nested.attributes_ = attributes_;
    nested.call_site_ = call_site_;
    auto capture = captures.begin();
    for (const std::string& name : read) {
      Item& item = nested.names_[name] = names_.at(name);
      if (item.tensor) item.tensor = *capture++;
      if (item.sequence) std::ranges::generate(*item.sequence, [&] { return *capture++; });
    }
    for (const onnx::TensorProto& tensor : graph.initializer()) {
      Item constant = Constant(state_.module, state_.tensors.Read(tensor));
      constant.has_four_bits = HasFourBits(tensor);
      nested.Define(tensor.name(), constant);
    }
    for (int index = 0; index < graph.input_size(); ++index) {
      nested.names_[graph.input(index).name()] = inputs[index];
    }
    // An empty body that is unrolled counts too.
    Require(++state_.num_nodes_imported <= kMaxNodes, "a loop is too long to unroll");
    nested.ImportNodes(graph.node());
    Items outputs;
    for (const onnx::ValueInfoProto& output : graph.output()) {
      outputs.push_back(nested.Find(output.name()));
    }
    return outputs;
  };
  return subgraph;
}

Items Scope::CallFunction(const onnx::FunctionProto& function, const onnx::NodeProto& call,
                          const Items& inputs, const std::string& location,
                          std::map<std::string, Attribute> defaults) const {
  Require(std::ssize(inputs) <= function.input_size(), "it takes ", function.input_size(),
          " inputs, not ", inputs.size());
  Scope body = Nested();
  body.opset_ = OpsetOf(function.opset_import(), opset_);
  body.call_site_ = location;
  body.attributes_ = std::move(defaults);
  for (const Attribute& attribute : call.attribute())
    body.attributes_[attribute.name()] = attribute;
  for (int index = 0; index < function.input_size(); ++index) {
    body.names_[function.input(index)] = index < std::ssize(inputs) ? inputs[index] : Item();
  }
  body.ImportNodes(function.node());
  Items outputs(std::min(function.output_size(), call.output_size()));
  for (int index = 0; index < std::ssize(outputs); ++index) {
    if (!call.output(index).empty()) outputs[index] = body.Find(function.output(index));
  }
  return outputs;
}

}  // namespace frit::onnx_import
