#include "frit/frontend/import/pt2/alias.h"

#include <algorithm>
#include <utility>

#include "frit/ir/error.h"
#include "frit/ir/primitives/views.h"

namespace frit::pt2 {
namespace {

// The slice's operand with `updated` in place of the slice. Null unless it cuts one axis, forwards.
Value ReplaceSlice(const Op& slice, Value updated) {
  const Value whole = slice.operand(0);
  int64_t cut = -1;
  for (int64_t axis = 0; axis < whole.rank(); ++axis) {
    if (StepsOf(slice)[axis] <= 0) return {};
    if (Same(updated.dim(axis), whole.dim(axis))) continue;
    if (cut >= 0) return {};
    cut = axis;
  }
  if (cut < 0) return updated;
  const Size start = OffsetsOf(slice)[cut];
  const int64_t step = KnownAtMost(updated.dim(cut), 1) ? 1 : StepsOf(slice)[cut];
  const Size end = start + (updated.dim(cut) - 1) * step + 1;
  return Call(whole.module(), "aten.slice_scatter.default",
              {whole, updated, cut, start, end, step});
}

// What `source` becomes when `view`, which is derived from it, becomes `updated`. Undoing each
// primitive of the decompositions serves every view op. Null if one of them has no inverse.
Value Invert(Value source, Value view, Value updated) {
  while (updated && view != source) {
    const Op* op = view.producer();
    if (op == nullptr) return {};
    if (op->def().is_composite()) {
      view = op->def().decompose(*op)[view.index()];
      continue;
    }
    if (op->Is(kTranspose)) {
      updated = Transpose(updated, InversePermutation((*op)["axes"].ints()));
    } else if (op->Is(kSlice)) {
      updated = ReplaceSlice(*op, updated);
    } else if (op->Is(kReshape) ||
               (op->Has(kMovesElements) && Same(op->operand(0).numel(), view.numel()))) {
      updated = Reshape(updated, op->operand(0).sizes());
    } else {
      return {};
    }
    view = op->operand(0);
  }
  return updated;
}

void EraseScaffolding(int64_t first_op, Value keep) {
  Module& module = keep.module();
  for (int64_t index = module.num_ops_created() - 1; index >= first_op; --index) {
    Op& op = module.created_op(index);
    if (!op.is_erased() && op.IsUnused() && &op != keep.producer()) op.Erase();
  }
}

constexpr std::string_view kDetach = "aten.detach.default";
constexpr std::string_view kStraightThrough = "straight_through";

Value Detached(Value value) {
  if (!IsFloat(value.dtype()) || value.ProducerIf(kDetach) != nullptr) return value;
  return Call(value.module(), kDetach, {value});
}

}  // namespace

Value StraightThrough(Value value, Value history) {
  return IsFloat(value.dtype()) ? Call(value.module(), kStraightThrough, {value, history}) : value;
}

Alias::Alias(Value value, Layout layout)
    : value_(value),
      layout_(std::move(layout)),
      history_(std::make_shared<History>(History{value})),
      storage_(value) {}

Alias::Alias(Alias& parent, Value view, Layout layout)
    : value_(view),
      version_(parent.owner_->num_writes_),
      layout_(std::move(layout)),
      history_(parent.history_),
      owner_(parent.owner_),
      parent_(&parent),
      first_view_(view),
      is_conjugated_(parent.is_conjugated_) {}

Value Alias::Read() {
  if (version_ == owner_->num_writes_ && has_history_) return value_;
  value_ = history_->whole ? ReapplyFromOwner(Whole()) : Detached(Elements());
  version_ = owner_->num_writes_;
  has_history_ = true;
  return value_;
}

Value Alias::Elements() {
  if (version_ == owner_->num_writes_) return value_;
  if (history_->whole == owner_->storage_) return Read();
  value_ = ReapplyFromOwner(owner_->storage_);
  version_ = owner_->num_writes_;
  has_history_ = false;
  return value_;
}

void Alias::Write(Value updated, bool is_recorded) {
  Require(updated.symbolic_type() == type(), "cannot write ", updated, " into ", type());
  GuardSharing();
  if (!updated.is_empty()) {
    owner_->storage_ =
        owner_ == this ? updated : AfterWriting(is_recorded ? Whole() : owner_->storage_, updated);
    ++owner_->num_writes_;
    if (is_recorded) *history_ = {owner_->storage_, owner_->num_writes_};
  }
  value_ = updated;
  version_ = owner_->num_writes_;
  has_history_ = is_recorded;
}

void Alias::GuardSharing() {
  for (const auto& guard : std::exchange(owner_->deferred_guards_, {})) guard();
}

void Alias::StartHistory() {
  history_ = std::make_shared<History>();
  has_history_ = false;
}

void Alias::ClearHistory() {
  GuardSharing();
  *history_ = {};
  has_history_ = false;
}

void Alias::ShareHistoryOf(const Alias& other) {
  has_history_ &= history_ == other.history_;
  history_ = other.history_;
}

Value Alias::ReadInStorage() {
  // If this tensor repeats elements of the storage, writing it back would count their gradients
  // several times.
  if (type().num_elements() >= owner_->type().num_elements() ||
      MayRepeatElements(type().shape, layout_.strides) || type().dtype != owner_->type().dtype) {
    return Whole();
  }
  return AfterWriting(Detached(owner_->storage_), Read());
}

Value Alias::Whole() {
  if (!history_->whole) return Detached(owner_->storage_);
  if (history_->version != owner_->num_writes_) {
    history_->whole = StraightThrough(owner_->storage_, history_->whole);
    history_->version = owner_->num_writes_;
  }
  return history_->whole;
}

Value Alias::Reapply(Value source) const {
  if (retake_) return retake_(source);
  const Op& op = *first_view_.producer();
  // These two ops changed only the view's original gradient history, so they are not applied again.
  if (op.Is(kDetach) || op.Is(kStraightThrough)) return source;
  Arguments arguments = op.arguments();
  Argument& viewed = *std::ranges::find_if(arguments, [](const Argument& argument) {
    return argument.Is<Value>() || argument.Is<Values>();
  });
  if (viewed.Is<Value>()) {
    viewed = source;
  } else {
    Values list = viewed.values();
    list[first_view_.index()] = source;
    viewed = std::move(list);
  }
  return source.module().Create(op.def(), std::move(arguments)).result(first_view_.index());
}

Value Alias::ReapplyFromOwner(Value source) const {
  std::vector<const Alias*> path;
  for (const Alias* alias = this; alias != owner_; alias = alias->parent_) path.push_back(alias);
  for (; !path.empty(); path.pop_back()) source = path.back()->Reapply(source);
  return source;
}

Value Alias::AfterWriting(Value whole, Value updated) const {
  if (whole.dtype() != updated.dtype()) Unsupported("it writes through a view of another dtype");
  if (is_conjugated_) Unsupported("it writes through a conjugate view");
  Module& module = whole.module();
  const int64_t first_op = module.num_ops_created();
  Value result = Invert(whole, ReapplyFromOwner(whole), updated);
  if (!result) {
    // Viewing the storage's own positions tells where each element goes.
    const Size size = whole.numel();
    const Value positions = ReapplyFromOwner(Reshape(Arange(module, size), whole.sizes()));
    result = Reshape(Scatter(Reshape(whole, {size}), {positions}, {0}, updated, "assign"),
                     whole.sizes());
  }
  EraseScaffolding(first_op, result);
  return result;
}

}  // namespace frit::pt2
