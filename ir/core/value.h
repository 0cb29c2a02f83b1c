#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "frit/ir/sizes/size.h"
#include "frit/ir/tensor/shape.h"

namespace frit {

class Block;
class Module;
class Op;

namespace internal {

struct Use;

struct ValueStorage {
  SymbolicType symbolic_type;
  // At the hints.
  TensorType type;
  bool has_symbols = false;
  std::string name;
  Block* block = nullptr;
  Op* producer = nullptr;
  int index = 0;
  int64_t num_uses = 0;
  Use* first_use = nullptr;
};

}  // namespace internal

// A handle on an SSA value: an op's result or a block's input. It may be null, and is valid as
// long as its module is.
class Value {
 public:
  Value() = default;
  explicit Value(internal::ValueStorage* storage) : storage_(storage) {}

  explicit operator bool() const { return storage_ != nullptr; }
  bool operator==(const Value&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, Value value) {
    return Hash::combine(std::move(hash), value.storage_);
  }

  DType dtype() const { return storage_->type.dtype; }
  int64_t rank() const { return storage_->type.rank(); }
  const SymbolicType& symbolic_type() const { return storage_->symbolic_type; }
  const Sizes& sizes() const { return symbolic_type().shape; }
  // A negative axis counts from the end.
  Size dim(int64_t axis) const { return sizes()[NormalizeAxis(axis, rank())]; }
  Size numel() const { return NumElements(sizes()); }
  bool is_static() const { return !storage_->has_symbols || sizes().is_static(); }
  // In every call. This needs no guard, because a symbolic size that is 0 at the hints is pinned.
  bool is_empty() const {
    for (const Size& size : sizes()) size.NoteExamined();
    return storage_->type.num_elements() == 0;
  }

  // The same as plain integers. Each pins the symbolic sizes that it reads.
  const TensorType& type() const {
    if (storage_->has_symbols) sizes().Pin();
    return storage_->type;
  }
  const Shape& shape() const { return type().shape; }
  int64_t size(int64_t axis) const { return dim(axis).Pin(); }
  int64_t num_elements() const { return type().num_elements(); }

  // In a message, a value stands for its type. That pins nothing.
  template <typename Sink>
  friend void AbslStringify(Sink& sink, Value value) {
    sink.Append(ToString(value.symbolic_type()));
  }

  // May be empty, and need not be unique: the printer invents names and suffixes where it has to.
  const std::string& name() const { return storage_->name; }
  void set_name(std::string name) const { storage_->name = std::move(name); }

  // Null for a block's input.
  Op* producer() const { return storage_->producer; }
  // The producer if it has this name, else null.
  Op* ProducerIf(std::string_view op_name) const;
  // The position among the producer's results, or among the block's inputs.
  int index() const { return storage_->index; }
  Block& block() const { return *storage_->block; }
  Module& module() const;

  // A block's `return` op is a user like any other, so a fetched value always has a use.
  int64_t num_uses() const { return storage_->num_uses; }
  // One entry for each use, in no particular order.
  std::vector<Op*> users() const;
  // Null unless there is exactly one use.
  Op* SoleUser() const;
  bool IsReturned() const;
  // Also hands this value's name to `replacement`, if that has none.
  void ReplaceAllUsesWith(Value replacement) const;

 private:
  friend class Op;
  internal::ValueStorage* storage_ = nullptr;
};

using Values = std::vector<Value>;

SymbolicTypes SymbolicTypesOf(const Values& values);
// Pins.
std::vector<TensorType> TypesOf(const Values& values);

}  // namespace frit
