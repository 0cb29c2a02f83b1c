#include "frit/ir/proto/serialize.h"

#include <algorithm>
#include <limits>

#include "absl/container/flat_hash_map.h"
#include "frit/ir/core/verifier.h"
#include "frit/ir/error.h"
#include "frit/ir/proto/external_data.h"
#include "frit/ir/proto/module.pb.h"
#include "frit/ir/sizes/parse.h"
#include "frit/ir/stored/stored_forms.h"

namespace frit {
namespace {

constexpr int64_t kNoValue = -1;

using ValueNumbers = absl::flat_hash_map<Value, int64_t>;
using DataWriter = absl::FunctionRef<void(const Tensor&, proto::Argument::Data&)>;
using DataReader = absl::FunctionRef<Tensor(proto::Argument::Data&)>;

void CheckSize(size_t bytes) {
  if (bytes <= std::numeric_limits<int>::max()) return;
  Unsupported("the protobuf form holds less than 2 GB, not ", bytes, " bytes");
}

void WriteType(const TensorType& type, proto::Type& out) {
  out.set_dtype(DTypeName(type.dtype));
  out.mutable_shape()->Assign(type.shape.begin(), type.shape.end());
}

void WriteValue(Value value, ValueNumbers& numbers, proto::Value& out) {
  numbers.emplace(value, std::ssize(numbers));
  out.set_name(value.name());
  // The program's inputs give the symbols their values, so they keep those that a guard has pinned.
  const bool is_input = value.producer() == nullptr && value.block().parent() == nullptr;
  if (is_input ? std::ranges::none_of(value.sizes(), &Size::symbols) : value.is_static()) {
    return WriteType(value.type(), *out.mutable_type());
  }
  out.mutable_type()->set_dtype(DTypeName(value.dtype()));
  for (const Size& size : value.sizes()) {
    out.mutable_type()->add_sizes(is_input ? size.AsWritten() : size.ToString());
  }
}

template <typename Items, typename List>
void WriteList(const Items& items, List& out) {
  out.mutable_items()->Assign(items.begin(), items.end());
}

void WriteArgument(const Argument& argument, const ValueNumbers& numbers, DataWriter write_data,
                   proto::Argument& out) {
  if (argument.is_symbolic()) {
    if (argument.Is<Scalar>()) return out.set_size(argument.size().ToString());
    for (const Size& size : argument.sizes()) out.mutable_sizes()->add_items(size.ToString());
    return;
  }
  if (argument.Is<Scalar>()) {
    if (argument.scalar().dtype() == DType::kBool) return out.set_boolean(argument.boolean());
    return argument.scalar().is_float() ? out.set_real(argument.real())
                                        : out.set_integer(argument.integer());
  }
  if (argument.Is<std::string>()) out.set_text(argument.string());
  if (argument.Is<DType>()) out.set_dtype(DTypeName(argument.dtype()));
  if (argument.Is<Ints>()) WriteList(argument.ints(), *out.mutable_ints());
  if (argument.Is<Floats>()) WriteList(argument.floats(), *out.mutable_floats());
  if (argument.Is<Strings>()) WriteList(argument.strings(), *out.mutable_strings());
  if (argument.Is<Tensor>()) {
    WriteType(argument.tensor().type(), *out.mutable_data()->mutable_type());
    write_data(argument.tensor(), *out.mutable_data());
  }
  if (argument.Is<Value>()) out.set_value(numbers.at(argument.value()));
  if (argument.Is<Values>()) {
    proto::Argument::Ints& list = *out.mutable_values();
    for (Value value : argument.values()) list.add_items(value ? numbers.at(value) : kNoValue);
  }
}

void WriteBlock(const Block& block, DataWriter write_data, proto::Block& out) {
  ValueNumbers numbers;
  for (Value input : block.inputs()) WriteValue(input, numbers, *out.add_inputs());
  for (const Op* op : block.ops()) {
    proto::Op& stored = *out.add_ops();
    stored.set_name(op->def().name());
    stored.set_api(op->api());
    stored.set_location(op->location().text());
    if (op->group() != kNoGroup) stored.set_group(op->group());
    for (const auto& [name, argument] : op->named_arguments()) {
      proto::Argument& stored_argument = *stored.add_arguments();
      stored_argument.set_name(name);
      WriteArgument(argument, numbers, write_data, stored_argument);
    }
    for (const Block* nested : op->blocks()) WriteBlock(*nested, write_data, *stored.add_blocks());
    for (Value result : op->results()) WriteValue(result, numbers, *stored.add_results());
  }
  for (Value result : block.results()) out.add_results(numbers.at(result));
}

DType ReadDType(std::string_view name) {
  const std::optional<DType> dtype = ParseDType(name);
  Require(dtype.has_value(), "unknown dtype '", name, "'");
  return *dtype;
}

Size ReadSize(std::string_view text, Module& module) {
  return ParseSize(text, [&](std::string_view name) {
    const std::optional<Size> symbol = module.symbols().Find(name);
    Require(symbol.has_value(), "no symbol is named '", name, "'");
    return *symbol;
  });
}

template <typename Texts>
Sizes ReadSizes(const Texts& texts, Module& module) {
  Sizes sizes;
  for (const std::string& text : texts) sizes.push_back(ReadSize(text, module));
  return sizes;
}

TensorType ReadType(const proto::Type& type) {
  const Shape shape(type.shape().begin(), type.shape().end());
  CheckShape(shape);
  return {ReadDType(type.dtype()), shape};
}

SymbolicType ReadType(const proto::Type& type, Module& module) {
  if (type.sizes().empty()) return ReadType(type);
  return {ReadDType(type.dtype()), ReadSizes(type.sizes(), module)};
}

// The tensor takes the bytes out of the message, so that weights are not held twice.
Tensor TakeData(proto::Argument::Data& data) {
  const std::string bytes = std::move(*data.mutable_elements());
  return TensorFromBytes(ReadType(data.type()), bytes);
}

Value ValueAt(int64_t number, const Values& values) {
  Require(number >= 0 && number < std::ssize(values), "value ", number, " is not defined");
  return values[number];
}

template <typename Items, typename List>
Items ReadList(const List& list) {
  return Items(list.items().begin(), list.items().end());
}

Argument TakeArgument(proto::Argument& argument, const Values& values, DataReader read_data,
                      Module& module) {
  if (argument.has_size()) return ReadSize(argument.size(), module);
  if (argument.has_sizes()) return ReadSizes(argument.sizes().items(), module);
  if (argument.has_boolean()) return argument.boolean();
  if (argument.has_integer()) return argument.integer();
  if (argument.has_real()) return argument.real();
  if (argument.has_text()) return argument.text();
  if (argument.has_dtype()) return ReadDType(argument.dtype());
  if (argument.has_ints()) return ReadList<Ints>(argument.ints());
  if (argument.has_floats()) return ReadList<Floats>(argument.floats());
  if (argument.has_strings()) return ReadList<Strings>(argument.strings());
  if (argument.has_data()) return read_data(*argument.mutable_data());
  if (argument.has_value()) return ValueAt(argument.value(), values);
  if (!argument.has_values()) return {};
  Values list;
  for (int64_t number : argument.values().items()) {
    list.push_back(number == kNoValue ? Value() : ValueAt(number, values));
  }
  return list;
}

SymbolicTypes InputTypesOf(const proto::Block& stored, Module& module) {
  SymbolicTypes types;
  for (const proto::Value& input : stored.inputs()) types.push_back(ReadType(input.type(), module));
  return types;
}

void TakeBlock(proto::Block& stored, const SymbolicTypes& inputs, DataReader read_data,
               Block& block);

Op& TakeOp(proto::Op& stored, const Values& values, DataReader read_data, Block& block) {
  Module& module = block.module();
  NamedArguments arguments;
  for (proto::Argument& argument : *stored.mutable_arguments()) {
    arguments.emplace_back(argument.name(), TakeArgument(argument, values, read_data, module));
  }
  std::vector<Block*> blocks;
  for (proto::Block& nested : *stored.mutable_blocks()) {
    TakeBlock(nested, InputTypesOf(nested, module), read_data,
              *blocks.emplace_back(&module.NewBlock()));
  }
  SymbolicTypes types;
  for (const proto::Value& result : stored.results())
    types.push_back(ReadType(result.type(), module));

  const InsertionScope scope(block, Location(stored.location()));
  const std::string& name = stored.name();
  Op& op = FindOp(name) == nullptr && IsDeclaredByName(name) && blocks.empty()
               ? module.CreateUnimplemented(name, std::move(arguments), types)
               : module.CreateByName(name, std::move(arguments), std::move(blocks));
  const GuardCause cause(GuardCause::kTypeInference, "");
  if (SymbolicTypesOf(op.results()) != types)
    Fail(op.Describe(), " has other result types than are stored");
  for (Value result : op.results()) result.set_name(stored.results(result.index()).name());
  op.set_api(stored.api());
  Require(stored.group() >= 0, "a group's number cannot be negative");
  if (stored.has_group()) op.set_group(stored.group());
  return op;
}

void TakeBlock(proto::Block& stored, const SymbolicTypes& inputs, DataReader read_data,
               Block& block) {
  for (const proto::Value& input : stored.inputs()) {
    block.AddInput(inputs[block.inputs().size()], input.name());
  }
  Values values = block.inputs();
  for (proto::Op& op : *stored.mutable_ops()) {
    for (Value result : TakeOp(op, values, read_data, block).results()) values.push_back(result);
  }
  Values results;
  for (int64_t number : stored.results()) results.push_back(ValueAt(number, values));
  block.SetResults(std::move(results));
}

void ReadGuards(const proto::Module& stored, Module& module) {
  std::vector<SizeGuard> guards;
  for (const auto& guard : stored.guards()) {
    Require(guard.relation() <= SizeGuard::kAtLeast, "a guard has an unknown relation");
    guards.push_back({ReadSize(guard.left(), module),
                      static_cast<SizeGuard::Relation>(guard.relation()),
                      ReadSize(guard.right(), module), guard.cause()});
  }
  for (const SizeGuard& guard : guards) module.symbols().Assume(guard);
}

void WriteSymbols(const Symbols& symbols, proto::Module& stored) {
  for (const auto& [name, hint, least, most, input, is_from_data] : symbols.list()) {
    proto::Module::Symbol& symbol = *stored.add_symbols();
    symbol.set_name(name);
    symbol.set_hint(hint);
    symbol.set_least(least);
    symbol.set_most(most);
    symbol.set_input(input);
    symbol.set_is_from_data(is_from_data);
  }
  for (const auto& [left, relation, right, cause] : symbols.guards()) {
    proto::Module::Guard& guard = *stored.add_guards();
    guard.set_left(left.AsWritten());
    guard.set_relation(relation);
    guard.set_right(right.AsWritten());
    guard.set_cause(cause);
  }
}

std::unique_ptr<Module> Deserialize(std::string_view bytes, DataReader read_data) {
  CheckSize(bytes.size());
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(bytes.data()),
                                               static_cast<int>(bytes.size()));
  // A block and an op for each level, and a few messages within the innermost op.
  input.SetRecursionLimit(2 * kMaxBlockDepth + 8);
  proto::Module stored;
  const bool parsed = stored.ParseFromCodedStream(&input) && input.ConsumedEntireMessage();
  if (parsed && stored.format_version() > 0) CheckFormatVersion(stored.format_version());
  Require(parsed && stored.format_version() > 0 && stored.has_body(),
          "this is not a whole Frit module in protobuf form");

  auto module = std::make_unique<Module>();
  for (const auto& symbol : stored.symbols()) {
    module->symbols().Add({symbol.name(), symbol.hint(), symbol.least(), symbol.most(),
                           symbol.input(), symbol.is_from_data()});
  }
  // Before any guard can change what an expression is read as.
  const SymbolicTypes inputs = InputTypesOf(stored.body(), *module);
  ReadGuards(stored, *module);
  TakeBlock(*stored.mutable_body(), inputs, read_data, module->body());
  std::vector<OutputName> names;
  for (const auto& output : stored.outputs()) names.push_back({output.name(), output.key()});
  module->SetOutputs(module->body().results(), std::move(names));
  if (stored.has_first_backward_op()) {
    const std::vector<Op*> ops = module->body().ops();
    Require(stored.first_backward_op() < ops.size(), "the backward pass starts after the last op");
    module->body().SetFirstBackwardOp(*ops[stored.first_backward_op()]);
  }
  Migrate(*module, stored.format_version());
  OrThrow(Verify(*module));
  OpVersions versions;
  for (const auto& entry : stored.op_versions()) versions[entry.op_name()] = entry.version();
  LoadOpVersions(std::move(versions), *module);
  return module;
}

std::string Serialize(const Module& module, DataWriter write_data) {
  OrThrow(Verify(module));
  proto::Module stored;
  stored.set_format_version(FormatVersionToStore(module));
  if (const Op* first = module.body().FirstBackwardOp()) {
    const std::vector<Op*> ops = module.body().ops();
    stored.set_first_backward_op(std::ranges::find(ops, first) - ops.begin());
  }
  for (const auto& [op_name, version] : OpVersionsToStore(module)) {
    proto::Module::OpVersion& entry = *stored.add_op_versions();
    entry.set_op_name(op_name);
    entry.set_version(version);
  }
  for (const auto& [name, key] : module.output_names()) {
    proto::Module::Output& output = *stored.add_outputs();
    output.set_name(name);
    output.set_key(key);
  }
  const GuardCause cause(GuardCause::kTypeInference, "");
  if (module.has_symbols()) WriteSymbols(module.symbols(), stored);
  WriteBlock(module.body(), write_data, *stored.mutable_body());
  CheckSize(stored.ByteSizeLong());
  return stored.SerializeAsString();
}

}  // namespace

std::string SerializeWithoutData(const Module& module,
                                 absl::FunctionRef<int64_t(const Tensor&)> number_of) {
  return Serialize(module, [&](const Tensor& tensor, proto::Argument::Data& data) {
    data.set_external(number_of(tensor));
  });
}

std::unique_ptr<Module> DeserializeWithData(
    std::string_view bytes, absl::FunctionRef<Tensor(int64_t, const TensorType&)> find) {
  return Deserialize(bytes, [&](proto::Argument::Data& data) {
    return data.has_external() ? find(data.external(), ReadType(data.type())) : TakeData(data);
  });
}

absl::StatusOr<std::string> SerializeModule(const Module& module) {
  return Guard([&] {
    // Before any weight is copied.
    size_t data_bytes = 0;
    for (const Op* op : module.body().AllOps()) {
      for (const Argument& argument : op->arguments()) {
        if (argument.Is<Tensor>()) CheckSize(data_bytes += argument.tensor().num_bytes());
      }
    }
    return Serialize(module, [](const Tensor& tensor, proto::Argument::Data& data) {
      data.set_elements(std::string_view(tensor.data<char>(), tensor.num_bytes()));
    });
  });
}

absl::StatusOr<std::unique_ptr<Module>> DeserializeModule(std::string_view bytes,
                                                          std::string_view file_name) {
  auto module = Guard([&] { return Deserialize(bytes, TakeData); });
  if (module.ok()) return module;
  return Error(module.status()).Within(file_name).status();
}

}  // namespace frit
