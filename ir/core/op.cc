#include "frit/ir/core/op.h"

#include <algorithm>

#include "frit/ir/core/module.h"
#include "frit/ir/error.h"

namespace frit {

Op* Value::ProducerIf(std::string_view op_name) const {
  return producer() != nullptr && producer()->Is(op_name) ? producer() : nullptr;
}

Module& Value::module() const { return block().module(); }

std::vector<Op*> Value::users() const {
  std::vector<Op*> users;
  users.reserve(num_uses());
  for (auto* use = storage_->first_use; use != nullptr; use = use->next) users.push_back(use->user);
  return users;
}

Op* Value::SoleUser() const { return num_uses() == 1 ? storage_->first_use->user : nullptr; }

bool Value::IsReturned() const {
  return num_uses() > 0 && storage_->first_use->user == &block().return_op();
}

void Value::ReplaceAllUsesWith(Value replacement) const {
  if (replacement == *this) return;
  if (replacement.name().empty()) replacement.set_name(name());
  while (internal::Use* use = storage_->first_use) {
    Op::Unlink(*use);
    *use->slot = replacement;
    Op::Link(*use);
  }
}

SymbolicTypes SymbolicTypesOf(const Values& values) {
  SymbolicTypes types;
  types.reserve(values.size());
  for (Value value : values) types.push_back(value.symbolic_type());
  return types;
}

Types TypesOf(const Values& values) {
  Types types;
  types.reserve(values.size());
  for (Value value : values) types.push_back(value.type());
  return types;
}

bool Op::HasWithin(Trait trait) const {
  return Has(trait) || std::ranges::any_of(blocks_, [&](const Block* block) {
           return std::ranges::any_of(block->ops(), [&](Op* op) { return op->HasWithin(trait); });
         });
}

NamedArguments Op::named_arguments() const {
  NamedArguments named;
  for (size_t index = 0; index < arguments_.size(); ++index) {
    named.emplace_back(def_->schema.parameters()[index].name, arguments_[index]);
  }
  return named;
}

const Argument& Op::operator[](std::string_view parameter) const {
  const int index = def_->schema.Find(parameter);
  Require(index >= 0, def_->name(), " has no argument '", parameter, "'");
  return arguments_[index];
}

void Op::SetArgument(std::string_view parameter, Argument argument) {
  const auto index = &(*this)[parameter] - arguments_.data();
  UnlinkUses();
  module().Adopt(argument);
  arguments_[index] = std::move(argument);
  LinkUses();
}

Values Op::operands() const {
  Values operands;
  operands.reserve(uses_.size());
  for (const internal::Use& use : uses_) operands.push_back(*use.slot);
  return operands;
}

void Op::SetOperand(int index, Value value) {
  Unlink(uses_[index]);
  *uses_[index].slot = value;
  Link(uses_[index]);
}

bool Op::IsUnused() const {
  return std::ranges::all_of(results_, [](Value result) { return result.num_uses() == 0; });
}

Module& Op::module() const { return parent_->module(); }

std::string Op::Describe() const {
  return absl::StrCat(def_->name(), location_.text().empty() ? "" : " at ", location_.text());
}

void Op::MoveBefore(Op& other) {
  if (&other == this) return;
  RemoveFromBlock();
  InsertBefore(other);
  is_backward_ &= other.is_backward_;
}

void Op::Erase() {
  if (!IsUnused()) Fail("cannot erase ", Describe(), ", which is still used");
  for (Block* block : blocks_) {
    block->SetResults({});
    while (Op* last = block->return_op().previous()) last->Erase();
  }
  UnlinkUses();
  // Lets go of constants' memory.
  std::ranges::fill(arguments_, Argument());
  RemoveFromBlock();
  erased_ = true;
}

void Op::ReplaceWith(const Values& replacements) {
  Require(replacements.size() == results_.size(), "the replacement for ", def_->name(), " has ",
          replacements.size(), " results, not ", results_.size());
  for (size_t index = 0; index < results_.size(); ++index) {
    if (replacements[index].symbolic_type() != results_[index].symbolic_type()) {
      Fail("the replacement for ", Describe(), " is ", replacements[index], ", not ",
           results_[index]);
    }
  }
  for (size_t index = 0; index < results_.size(); ++index) {
    results_[index].ReplaceAllUsesWith(replacements[index]);
  }
  Erase();
}

void Op::LinkUses() {
  for (Argument& argument : arguments_) {
    if (auto* value = std::get_if<Value>(&argument.variant_)) uses_.push_back({this, value});
    if (auto* list = std::get_if<Values>(&argument.variant_)) {
      for (Value& value : *list) {
        if (value) uses_.push_back({this, &value});
      }
    }
  }
  for (internal::Use& use : uses_) Link(use);
}

void Op::UnlinkUses() {
  for (internal::Use& use : uses_) Unlink(use);
  uses_.clear();
}

// Uses by `return` come first, so that `IsReturned` takes constant time. The first use's
// `previous` is the last use.
void Op::Link(internal::Use& use) {
  internal::ValueStorage& value = *use.slot->storage_;
  internal::Use* first = value.first_use;
  use.previous = first != nullptr ? std::exchange(first->previous, &use) : &use;
  if (first == nullptr || use.user == &use.user->parent().return_op()) {
    use.next = std::exchange(value.first_use, &use);
  } else {
    use.next = nullptr;
    use.previous->next = &use;
  }
  ++value.num_uses;
}

void Op::Unlink(internal::Use& use) {
  internal::ValueStorage& value = *use.slot->storage_;
  (use.next != nullptr ? use.next : value.first_use)->previous = use.previous;
  (&use == value.first_use ? value.first_use : use.previous->next) = use.next;
  --value.num_uses;
}

void Op::InsertBefore(Op& other) {
  previous_ = other.previous_;
  next_ = &other;
  (previous_ != nullptr ? previous_->next_ : parent_->first_) = this;
  other.previous_ = this;
}

void Op::RemoveFromBlock() {
  (previous_ != nullptr ? previous_->next_ : parent_->first_) = next_;
  next_->previous_ = previous_;
}

Value Block::AddInput(TensorType type, std::string name) {
  return AddSymbolicInput(type, std::move(name));
}

Value Block::AddSymbolicInput(SymbolicType type, std::string name) {
  const GuardCause cause(GuardCause::kTypeInference, "");
  const Value input = module_->NewValue(std::move(type), *this, nullptr, std::ssize(inputs_));
  input.set_name(std::move(name));
  inputs_.push_back(input);
  return input;
}

Op* Block::FirstBackwardOp() const {
  for (Op* op = first_; op != return_; op = op->next()) {
    if (op->is_backward()) return op;
  }
  return nullptr;
}

void Block::SetFirstBackwardOp(Op& first) {
  for (Op* op = &first; op != nullptr; op = op->next()) op->is_backward_ = true;
}

std::vector<Op*> Block::ops() const {
  std::vector<Op*> ops;
  for (Op* op = first_; op != return_; op = op->next()) ops.push_back(op);
  return ops;
}

std::vector<Op*> Block::AllOps() const {
  std::vector<Op*> ops;
  for (Op* op = first_; op != return_; op = op->next()) {
    for (const Block* nested : op->blocks())
      std::ranges::copy(nested->AllOps(), std::back_inserter(ops));
    ops.push_back(op);
  }
  return ops;
}

std::vector<Block*> Block::AllBlocks() {
  std::vector<Block*> blocks;
  for (const Op* op : AllOps()) std::ranges::copy(op->blocks(), std::back_inserter(blocks));
  blocks.push_back(this);
  return blocks;
}

}  // namespace frit
