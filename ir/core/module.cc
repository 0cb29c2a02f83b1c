#include "frit/ir/core/module.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/strip.h"
#include "frit/ir/error.h"
#include "frit/ir/process/interruption.h"
#include "frit/ir/sizes/internals.h"

namespace frit {
namespace {

const OpDef& ReturnDef() {
  static const auto* def = new OpDef{.schema = "return(Tensor[] values)", .traits = kHasEffects};
  return *def;
}

Arguments WithOperands(Arguments arguments, const Values& operands) {
  auto operand = operands.begin();
  for (Argument& argument : arguments) {
    if (argument.Is<Value>()) argument = *operand++;
    if (argument.Is<Values>()) {
      Values list = argument.values();
      for (Value& value : list) {
        if (value) value = *operand++;
      }
      argument = std::move(list);
    }
  }
  return arguments;
}

// Names the op that is being made in any error.
template <typename Body>
decltype(auto) Making(std::string_view name, const Location& location, Body body) {
  const GuardCause cause(GuardCause::kTypeInference, name, location.text());
  try {
    return body();
  } catch (const Error& error) {
    throw error.Within(absl::StrCat(name, location.text().empty() ? "" : " at ", location.text()));
  }
}

SymbolicType Replaced(SymbolicType type, const Module::SizeMap& replace) {
  for (Size& size : type.shape) {
    if (replace && size.symbols() != nullptr) size = replace(size);
  }
  return type;
}

}  // namespace

Module::Module() : body_(&NewBlock()), insert_before_(&body_->return_op()) {}

Module::~Module() = default;

Symbols& Module::symbols() const {
  if (symbols_ == nullptr) symbols_ = Symbols::Create();
  return *symbols_;
}

bool Module::has_symbols() const { return symbols_ != nullptr && !symbols_->hints().empty(); }

void Module::Adopt(const Sizes& sizes) {
  for (const Size& size : sizes) {
    if (size.symbols() == nullptr || size.symbols() == symbols_.get()) continue;
    Require(!has_symbols(), "the size ", size, " belongs to another program");
    symbols_ = size.symbols()->shared_from_this();
  }
}

void Module::Adopt(const Argument& argument) {
  if (argument.symbolic_) Adopt(argument.written_sizes());
}

void Module::SetOutputs(Values values, std::vector<OutputName> names) {
  Require(values.size() == names.size(), "each output needs one name");
  body_->SetResults(std::move(values));
  output_names_ = std::move(names);
}

Op& Module::Create(const OpDef& def, Arguments leading, std::vector<Block*> blocks) {
  return Making(def.name(), location_, [&]() -> Op& {
    return InferAndInsert(def, def.schema.Bind(std::move(leading)), std::move(blocks));
  });
}

Op& Module::CreateByName(std::string_view name, NamedArguments arguments,
                         std::vector<Block*> blocks) {
  const OpDef& def = GetOp(name);
  return Making(def.name(), location_, [&]() -> Op& {
    return InferAndInsert(def, def.schema.BindByName(std::move(arguments)), std::move(blocks));
  });
}

Op& Module::CreateUnimplemented(std::string_view name, NamedArguments arguments,
                                const Types& results) {
  return CreateWithoutRecord(name, std::move(arguments), {results.begin(), results.end()});
}

Op& Module::CreateWithoutRecord(std::string_view name, NamedArguments arguments,
                                const SymbolicTypes& results) {
  std::vector<Schema::Parameter> parameters;
  for (const auto& argument : arguments) parameters.push_back({.name = argument.first});
  const OpDef& def = *unimplemented_defs_.emplace_back(new OpDef{
      .schema = Schema(std::string(absl::StripPrefix(name, "torch.ops.")), std::move(parameters))});
  return Making(def.name(), location_, [&]() -> Op& {
    for (const SymbolicType& type : results) CheckShape(type.shape.hints());
    Op& op = NewOp(def, def.schema.BindByName(std::move(arguments)), {});
    Insert(op, results);
    return op;
  });
}

Op& Module::CreateCopy(const Op& op, const Values& operands) {
  return CreateCopy(op, operands, nullptr);
}

Op& Module::CreateCopy(const Op& op, const Values& operands, const SizeMap& replace) {
  Require(std::ssize(operands) == op.num_operands(), "a copy needs as many operands as its op");
  const OpDef* def = &op.def();
  if (!def->is_implemented()) def = unimplemented_defs_.emplace_back(new OpDef(*def)).get();
  std::vector<Block*> blocks;
  for (const Block* block : op.blocks()) {
    CopyBlock(*block, *blocks.emplace_back(&NewBlock()), replace);
  }
  Arguments arguments = WithOperands(op.arguments(), operands);
  for (Argument& argument : arguments) {
    if (replace && argument.symbolic_) argument = argument.WithSizes(replace);
  }
  Op& copy = NewOp(*def, std::move(arguments), std::move(blocks));
  copy.api_ = op.api_;
  copy.location_ = op.location_;
  SymbolicTypes types;
  for (Value result : op.results()) types.push_back(Replaced(result.symbolic_type(), replace));
  Insert(copy, std::move(types));
  return copy;
}

Block& Module::NewBlock() {
  Block& block = blocks_.emplace_back(*this);
  Op& return_op = ops_.emplace_back();
  return_op.def_ = &ReturnDef();
  return_op.arguments_.emplace_back(Values());
  return_op.parent_ = &block;
  block.first_ = block.return_ = &return_op;
  return block;
}

std::unique_ptr<Module> Module::Clone() const {
  if (!has_symbols()) return Clone(nullptr, nullptr);
  const std::shared_ptr<Symbols> copy = SymbolsInternals::Clone(*symbols_, symbols_->hints());
  return Clone(copy, [&](const Size& size) { return SymbolsInternals::Counterpart(*copy, size); });
}

std::unique_ptr<Module> Module::Clone(std::shared_ptr<Symbols> symbols,
                                      const SizeMap& replace) const {
  const GuardCause cause(GuardCause::kTypeInference, "");
  auto clone = std::make_unique<Module>(std::move(symbols));
  clone->CopyBlock(*body_, *clone->body_, replace);
  clone->output_names_ = output_names_;
  clone->op_versions_ = op_versions_;
  clone->next_random_stream_ = next_random_stream_;
  return clone;
}

Value Module::NewValue(SymbolicType type, Block& block, Op* producer, int64_t index) {
  TensorType hints = type.hints();
  CheckShape(hints.shape);
  Adopt(type.shape);
  bool has_symbols = false;
  for (const Size& size : type.shape) {
    if (size.symbols() == nullptr) continue;
    has_symbols = true;
    // A call with an empty axis gets a program of its own, so no other has to allow for one. Sizes
    // from data are too many for that, and are empty too often.
    if (MayBeEmpty(size) ? size < 0 : size <= 0) size.Pin();
  }
  return Value(&values_.emplace_back(internal::ValueStorage{.symbolic_type = std::move(type),
                                                            .type = std::move(hints),
                                                            .has_symbols = has_symbols,
                                                            .block = &block,
                                                            .producer = producer,
                                                            .index = static_cast<int>(index)}));
}

Op& Module::NewOp(const OpDef& def, Arguments arguments, std::vector<Block*> blocks) {
  CheckInterruption();
  for (const Argument& argument : arguments) Adopt(argument);
  Op& op = ops_.emplace_back();
  op.def_ = &def;
  op.arguments_ = std::move(arguments);
  op.blocks_ = std::move(blocks);
  op.location_ = location_;
  op.parent_ = &insert_before_->parent();
  if (op.Has(kRandom)) {
    Argument& stream = op.arguments_[def.schema.Find("stream")];
    if (stream.is_none()) stream = next_random_stream_;
    Require(stream.integer() >= 0 && stream.integer() < kMaxElements, "stream is out of range");
    next_random_stream_ = std::max(next_random_stream_, stream.integer() + 1);
  }
  op.LinkUses();
  return op;
}

Op& Module::InferAndInsert(const OpDef& def, Arguments bound, std::vector<Block*> blocks) {
  Require(std::ssize(blocks) == def.num_blocks, "takes ", def.num_blocks, " blocks, not ",
          blocks.size());
  Op& op = NewOp(def, std::move(bound), std::move(blocks));
  try {
    for (int index = 0; index < op.num_operands(); ++index) {
      Require(&op.operand(index).module() == this, "an operand belongs to another program");
    }
    if (def.read_sizes) def.read_sizes(op);
    SymbolicTypes results = InferSymbolicTypes(op);
    for (const SymbolicType& type : results) CheckShape(type.shape.hints());
    Insert(op, std::move(results));
  } catch (...) {
    op.UnlinkUses();
    op.erased_ = true;
    throw;
  }
  return op;
}

void Module::Insert(Op& op, SymbolicTypes results) {
  for (SymbolicType& type : results) {
    op.results_.push_back(NewValue(std::move(type), op.parent(), &op, std::ssize(op.results_)));
  }
  for (Block* block : op.blocks_) block->parent_ = &op;
  op.is_backward_ = insert_before_->is_backward_;
  op.InsertBefore(*insert_before_);
}

void Module::CopyBlock(const Block& from, Block& to, const SizeMap& replace) {
  absl::flat_hash_map<Value, Value> copies;
  const auto copied = [&](Values values) {
    for (Value& value : values) value = copies.at(value);
    return values;
  };
  for (Value input : from.inputs()) {
    copies[input] = to.AddInput(Replaced(input.symbolic_type(), replace), input.name());
  }
  const InsertionScope scope(to);
  for (const Op* op : from.ops()) {
    Op& copy = CreateCopy(*op, copied(op->operands()), replace);
    copy.set_group(op->group());
    copy.is_backward_ = op->is_backward_;
    for (Value result : op->results()) {
      copies[result] = copy.result(result.index());
      copies[result].set_name(result.name());
    }
  }
  to.return_op().is_backward_ = from.return_op().is_backward_;
  to.SetResults(copied(from.results()));
}

InsertionScope::InsertionScope(Op& before, Location location)
    : module_(before.module()),
      saved_point_(std::exchange(module_.insert_before_, &before)),
      saved_location_(std::exchange(module_.location_, std::move(location))) {}

InsertionScope::~InsertionScope() {
  module_.insert_before_ = saved_point_;
  module_.location_ = std::move(saved_location_);
}

SymbolicTypes InferSymbolicTypes(const Op& op) {
  if (op.def().infer_symbolic) return op.def().infer_symbolic(op);
  if (op.def().infer) {
    const Types types = op.def().infer(op);
    return {types.begin(), types.end()};
  }
  if (op.def().is_composite()) return SymbolicTypesOf(Expand(op)->body().results());
  return SymbolicTypesOf(op.results());
}

Types InferTypes(const Op& op) {
  Types types;
  for (const SymbolicType& type : InferSymbolicTypes(op)) types.push_back(type.Pin());
  return types;
}

std::unique_ptr<Module> Expand(const Op& composite) {
  auto module = std::make_unique<Module>();
  for (Value operand : composite.operands()) module->body().AddInput(operand.symbolic_type());
  Op& copy = module->CreateCopy(composite, module->body().inputs());
  module->body().SetResults(composite.def().decompose(copy));
  copy.Erase();
  return module;
}

}  // namespace frit
