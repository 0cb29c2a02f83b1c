#include "frit/ir/sizes/size.h"

#include <algorithm>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "frit/ir/error.h"
#include "frit/ir/sizes/algebra.h"
#include "frit/ir/sizes/symbols.h"

namespace frit {
namespace {

// The first call may well have a batch of one, or a short sentence.
constexpr int64_t kTypicalSize = 64;

}  // namespace

Symbols& Size::SymbolsOf(const Size& a, const Size& b) {
  Require(a.symbols_ == nullptr || b.symbols_ == nullptr || a.symbols_ == b.symbols_, "the sizes ",
          a, " and ", b, " belong to different programs");
  return a.symbols_ != nullptr ? *a.symbols_ : *b.symbols_;
}

Size Size::Combine(char operation, const Size& a, const Size& b) {
  if (!AreInts(a, b)) return SymbolsOf(a, b).Combine(operation, a, b);
  if (operation == '/') return algebra::FloorDivide(a.hint_, b.hint_);
  return operation == '<' ? std::min(a.hint_, b.hint_) : std::max(a.hint_, b.hint_);
}

bool Size::GuardEqual(const Size& a, const Size& b) { return SymbolsOf(a, b).GuardEqual(a, b); }
bool Size::GuardAtMost(const Size& a, const Size& b) { return SymbolsOf(a, b).GuardAtMost(a, b); }

bool Size::AreSame(const Size& a, const Size& b) {
  Symbols& symbols = SymbolsOf(a, b);
  if (a.symbols_ == b.symbols_ && a.expression_ == b.expression_) return true;
  const std::lock_guard lock(symbols.mutex_);
  symbols.NoteExamined();
  // Their hints are equal.
  if (a.symbols_ == nullptr || b.symbols_ == nullptr) return a.is_static() && b.is_static();
  return symbols.algebra_->NormalizedNumber(a.expression_) ==
         symbols.algebra_->NormalizedNumber(b.expression_);
}

bool KnownAtMost(const Size& a, const Size& b) {
  if (a.hint_ > b.hint_ || Size::AreInts(a, b)) return a.hint_ <= b.hint_;
  if (a.most() <= b.least() && a.most() != algebra::kUnbounded) return true;
  Symbols& symbols = Size::SymbolsOf(a, b);
  const std::lock_guard lock(symbols.mutex_);
  return symbols.algebra_->IsNonNegative(symbols.Examined(b) - symbols.Examined(a)) == true;
}

std::optional<Size> ExactQuotient(const Size& a, const Size& b) {
  if (b.hint() == 0 || a.hint() % b.hint() != 0) return std::nullopt;
  // Dividing by a size of unknown sign would record a guard, but it may be a factor as written.
  if (b.least() <= 0 && b.most() >= 0) {
    Symbols& symbols = *b.symbols();
    const std::lock_guard lock(symbols.mutex_);
    const auto factor = symbols.Examined(a).DividedExactlyBy(symbols.Examined(b));
    return factor ? std::optional(symbols.SizeOf(*factor)) : std::nullopt;
  }
  const Size quotient = a / b;
  return Same(quotient * b, a) ? std::optional(quotient) : std::nullopt;
}

int64_t Size::Estimate() const {
  const std::lock_guard lock(symbols_->mutex_);
  algebra::Algebra& algebra = *symbols_->algebra_;
  Ints values;
  for (const Symbol& symbol : symbols_->symbols_) {
    const int64_t most = algebra.RangeOf(algebra.SymbolAt(static_cast<int>(values.size()))).most;
    values.push_back(std::max(symbol.hint, std::min(kTypicalSize, most)));
  }
  // These values need not pass the guards.
  const auto typical =
      Guard([&] { return algebra::Evaluator(values).Evaluate(algebra, symbols_->Current(*this)); });
  return std::max(hint_, typical.value_or(hint_));
}

int64_t Size::PinSymbols() const {
  symbols_->GuardEqual(*this, hint_);
  return hint_;
}

void Size::NoteExamined() const {
  if (symbols_ != nullptr) symbols_->NoteExamined();
}

bool Size::IsPinned() const {
  const std::lock_guard lock(symbols_->mutex_);
  algebra::Algebra& algebra = *symbols_->algebra_;
  const bool is_pinned = algebra.interned(algebra.NormalizedNumber(expression_)).is_constant();
  if (is_pinned) symbols_->NoteExamined();
  return is_pinned;
}

int64_t Size::Bound(bool upper) const {
  const std::lock_guard lock(symbols_->mutex_);
  symbols_->NoteExamined();
  const auto [least, most] = symbols_->algebra_->RangeOfNumber(expression_);
  return upper ? most : least;
}

std::string Size::ToString() const {
  if (symbols_ == nullptr) return absl::StrCat(hint_);
  const std::lock_guard lock(symbols_->mutex_);
  return symbols_->Text(symbols_->Current(*this));
}

std::string Size::AsWritten() const {
  if (symbols_ == nullptr) return absl::StrCat(hint_);
  const std::lock_guard lock(symbols_->mutex_);
  return symbols_->Text(symbols_->Written(*this));
}

Shape Sizes::hints() const {
  Shape shape(size());
  std::ranges::transform(*this, shape.begin(), &Size::hint);
  return shape;
}

Shape Sizes::estimates() const {
  Shape shape(size());
  std::ranges::transform(*this, shape.begin(), &Size::estimate);
  return shape;
}

Shape Sizes::Pin() const {
  Shape shape(size());
  std::ranges::transform(*this, shape.begin(), &Size::Pin);
  return shape;
}

bool Sizes::is_static() const { return std::ranges::all_of(*this, &Size::is_static); }

bool Sizes::Equals(const Sizes& other) const {
  if (size() != other.size()) return false;
  std::optional<size_t> unequal;
  for (size_t axis = 0; axis < size(); ++axis) {
    const Size& a = (*this)[axis];
    const Size& b = other[axis];
    if (a.hint() == b.hint()) continue;
    if (a.most() < b.least() || b.most() < a.least()) return false;
    unequal = axis;
  }
  if (unequal) return (*this)[*unequal] == other[*unequal];
  return std::equal(begin(), end(), other.begin());
}

bool Sizes::IsSameAs(const Sizes& other) const {
  return std::equal(begin(), end(), other.begin(), other.end(),
                    [](const Size& a, const Size& b) { return Same(a, b); });
}

Size Sizes::Product() const {
  Size product = 1;
  for (const Size& size : *this) product *= size;
  return product;
}

Sizes Sizes::Strides() const {
  Sizes strides(size(), 1);
  for (size_t axis = size(); axis-- > 1;) strides[axis - 1] = strides[axis] * (*this)[axis];
  return strides;
}

Sizes Sizes::Picked(const Ints& order) const {
  Sizes picked;
  picked.reserve(order.size());
  for (int64_t position : order) picked.push_back((*this)[position]);
  return picked;
}

Sizes Sizes::BroadcastWith(const Sizes& other) const {
  Sizes result = size() >= other.size() ? *this : other;
  const Sizes& shorter = size() >= other.size() ? other : *this;
  auto wide = result.end() - std::ssize(shorter);
  for (const Size& size : shorter) {
    if (Same(*wide, 1)) *wide = size;
    if (!Same(size, 1)) {
      if (wide->hint() == 1 && size.hint() != 1 && *wide == 1) *wide = size;
      const bool fits = wide->hint() == size.hint() ? *wide == size : size == 1;
      // The comparison leaves a guard that tells what failed.
      if (!fits && *wide != size)
        Fail("shapes ", Text(), " and ", other.Text(), " do not broadcast");
    }
    ++wide;
  }
  return result;
}

std::string Sizes::Text() const { return absl::StrCat("[", absl::StrJoin(*this, ","), "]"); }

}  // namespace frit
