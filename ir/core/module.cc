#include "frit/ir/core/module.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/strip.h"
#include "frit/ir/error.h"
#include "frit/ir/process/interruption.h"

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
  try {
    return body();
  } catch (const Error& error) {
    throw error.Within(absl::StrCat(name, location.text().empty() ? "" : " at ", location.text()));
  }
}

}  // namespace

Module::Module() : body_(&NewBlock()), insert_before_(&body_->return_op()) {}

Module::~Module() = default;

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
  std::vector<Schema::Parameter> parameters;
  for (const auto& argument : arguments) parameters.push_back({.name = argument.first});
  const OpDef& def = *unimplemented_defs_.emplace_back(new OpDef{
      .schema = Schema(std::string(absl::StripPrefix(name, "torch.ops.")), std::move(parameters))});
  return Making(def.name(), location_, [&]() -> Op& {
    for (const TensorType& type : results) CheckShape(type.shape);
    Op& op = NewOp(def, def.schema.BindByName(std::move(arguments)), {});
    Insert(op, results);
    return op;
  });
}

Op& Module::CreateCopy(const Op& op, const Values& operands) {
  Require(std::ssize(operands) == op.num_operands(), "a copy needs as many operands as its op");
  const OpDef* def = &op.def();
  if (!def->is_implemented()) def = unimplemented_defs_.emplace_back(new OpDef(*def)).get();
  std::vector<Block*> blocks;
  for (const Block* block : op.blocks()) CopyBlock(*block, *blocks.emplace_back(&NewBlock()));
  Op& copy = NewOp(*def, WithOperands(op.arguments(), operands), std::move(blocks));
  copy.api_ = op.api_;
  copy.location_ = op.location_;
  Insert(copy, TypesOf(op.results()));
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
  auto clone = std::make_unique<Module>();
  clone->CopyBlock(*body_, *clone->body_);
  clone->output_names_ = output_names_;
  clone->op_versions_ = op_versions_;
  clone->next_random_stream_ = next_random_stream_;
  return clone;
}

Value Module::NewValue(TensorType type, Block& block, Op* producer, int64_t index) {
  CheckShape(type.shape);
  return Value(&values_.emplace_back(internal::ValueStorage{.type = std::move(type),
                                                            .block = &block,
                                                            .producer = producer,
                                                            .index = static_cast<int>(index)}));
}

Op& Module::NewOp(const OpDef& def, Arguments arguments, std::vector<Block*> blocks) {
  CheckInterruption();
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
    const Types results = InferTypes(op);
    for (const TensorType& type : results) CheckShape(type.shape);
    Insert(op, results);
  } catch (...) {
    op.UnlinkUses();
    op.erased_ = true;
    throw;
  }
  return op;
}

void Module::Insert(Op& op, const Types& results) {
  for (const TensorType& type : results) {
    op.results_.push_back(NewValue(type, op.parent(), &op, std::ssize(op.results_)));
  }
  for (Block* block : op.blocks_) block->parent_ = &op;
  op.is_backward_ = insert_before_->is_backward_;
  op.InsertBefore(*insert_before_);
}

void Module::CopyBlock(const Block& from, Block& to) {
  absl::flat_hash_map<Value, Value> copies;
  const auto copied = [&](Values values) {
    for (Value& value : values) value = copies.at(value);
    return values;
  };
  for (Value input : from.inputs()) copies[input] = to.AddInput(input.type(), input.name());
  const InsertionScope scope(to);
  for (const Op* op : from.ops()) {
    Op& copy = CreateCopy(*op, copied(op->operands()));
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

Types InferTypes(const Op& op) {
  if (op.def().infer) return op.def().infer(op);
  if (op.def().is_composite()) return TypesOf(Expand(op)->body().results());
  return TypesOf(op.results());
}

std::unique_ptr<Module> Expand(const Op& composite) {
  auto module = std::make_unique<Module>();
  for (Value operand : composite.operands()) module->body().AddInput(operand.type());
  Op& copy = module->CreateCopy(composite, module->body().inputs());
  module->body().SetResults(composite.def().decompose(copy));
  copy.Erase();
  return module;
}

}  // namespace frit
