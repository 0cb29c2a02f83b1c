#pragma once

#include "frit/ir/primitives.h"

namespace frit::pt2 {

// A mutable PyTorch tensor, in terms of immutable values. It owns its storage or views another
// alias. A write through any alias is seen by all that share its storage. Both methods add ops at
// the module's insertion point.
class Alias {
 public:
  // Owns its storage.
  Alias(Value value, StridedView layout) : value_(value), layout_(std::move(layout)) {}
  // `view` is a result of an op that picks elements of its first tensor argument, `parent`.
  Alias(Alias& parent, Value view, StridedView layout);
  Alias(const Alias&) = delete;
  Alias& operator=(const Alias&) = delete;

  Value Read();
  // `updated` has this tensor's type.
  void Write(Value updated);

  const TensorType& type() const { return value_.type(); }
  // As PyTorch has it, which decides where PyTorch copies.
  const StridedView& layout() const { return layout_; }
  Alias& owner() const { return *owner_; }
  bool was_written() const { return owner_->version_ > 0; }

 private:
  // The same elements of `source`, which stands for the parent.
  Value Reapply(Value source) const;
  Value ReapplyFromOwner(Value source) const;
  Value OwnerAfterWriting(Value updated) const;

  Value value_;
  StridedView layout_;
  Alias* owner_ = this;
  Alias* parent_ = nullptr;
  Value first_view_;
  // How many of the storage's writes `value_` reflects.
  int64_t version_ = 0;
};

}  // namespace frit::pt2
