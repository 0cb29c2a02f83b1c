#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "frit/frontend/import/pt2/layout.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::pt2 {

// A mutable PyTorch tensor, expressed in immutable values. It either owns its storage or is a view
// of another alias. A write through any alias changes the elements of all that share its storage. A
// tensor's "history" is what autograd has recorded about it, and so decides its gradient. A tensor
// and its views share one history, and a detached tensor has its own. If autograd records a write,
// that also changes the gradients of all that share the history. Methods add ops at the module's
// insertion point.
class Alias {
 public:
  // Makes a tensor that owns its storage.
  Alias(Value value, Layout layout);
  // `view` is a result of an op that picks elements of its first tensor argument, `parent`.
  Alias(Alias& parent, Value view, Layout layout);
  Alias(const Alias&) = delete;
  Alias& operator=(const Alias&) = delete;

  // The elements, with the gradient that PyTorch gives this tensor.
  Value Read();
  // The elements alone, for uses that take no gradient.
  Value Elements();
  // `updated` has this tensor's type.
  void Write(Value updated, bool is_recorded);

  // Whether an op views this storage or copies it may depend on sizes, but seldom matters. So the
  // hints decide, and `guard` records their guards only once `GuardSharing` is called.
  void DeferGuard(std::function<void()> guard) {
    owner_->deferred_guards_.push_back(std::move(guard));
  }
  // Called before anything whose effect depends on which tensors share this storage.
  void GuardSharing();

  // For a view that is not one op: `take` takes it again, of another value of the parent.
  void SetRetake(std::function<Value(Value)> take, bool conjugates) {
    retake_ = std::move(take);
    is_conjugated_ ^= conjugates;
  }
  bool is_conjugated() const { return is_conjugated_; }

  // From now on this tensor has a history of its own, which is empty.
  void StartHistory();
  // As `detach_`, which also reaches this tensor's views.
  void ClearHistory();
  void ShareHistoryOf(const Alias& other);
  // The whole storage, in which only this tensor's elements have a gradient.
  Value ReadInStorage();
  // PyTorch refuses a recorded write to a parameter that is trained.
  void MarkAsTrained() { history_->is_trained = true; }
  bool is_trained() const { return history_->is_trained; }

  const SymbolicType& type() const { return value_.symbolic_type(); }
  // The strides and offset that PyTorch gives this tensor. They decide which ops copy it and which
  // view it.
  const Layout& layout() const { return layout_; }
  Alias& owner() const { return *owner_; }
  bool was_written() const { return owner_->num_writes_ > 0; }

 private:
  struct History {
    // The whole storage as it was after `version` writes. Null if nothing has a gradient.
    Value whole;
    int64_t version = 0;
    bool is_trained = false;
  };

  // The whole storage as it is now, with this tensor's history.
  Value Whole();
  // Takes this view again, of `source` in place of the parent.
  Value Reapply(Value source) const;
  Value ReapplyFromOwner(Value source) const;
  Value AfterWriting(Value whole, Value updated) const;

  // The tensor's value after `version_` writes. Its gradient is right only if `has_history_`.
  Value value_;
  int64_t version_ = 0;
  bool has_history_ = true;

  Layout layout_;
  std::shared_ptr<History> history_;
  Alias* owner_ = this;
  Alias* parent_ = nullptr;
  Value first_view_;
  std::function<Value(Value)> retake_;
  bool is_conjugated_ = false;

  // Only an owner has these.
  Value storage_;
  int64_t num_writes_ = 0;
  std::vector<std::function<void()>> deferred_guards_;
};

// The elements of `value`, whose gradient goes to `history`.
Value StraightThrough(Value value, Value history);

}  // namespace frit::pt2
