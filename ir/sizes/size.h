#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "frit/ir/tensor/shape.h"

// Symbolic sizes, which docs/shapes.md describes.
namespace frit {

class Symbols;

// An integer, or an expression over a module's symbols. It is valid as long as that module is.
//
// A comparison that the symbols' ranges do not decide answers by their hints, and records a guard.
// So code that branches on sizes is right for every call that passes the guards.
class Size {
 public:
  Size() = default;
  template <std::integral T>
  Size(T value) : hint_(static_cast<int64_t>(value)) {}

  // The value where each symbol has its hint. It records no guard, so it may only guide a choice
  // that is right either way.
  int64_t hint() const { return hint_; }
  // For cost models: the value where each symbol has its hint, or a typical size if that is larger.
  int64_t estimate() const { return symbols_ == nullptr ? hint_ : Estimate(); }
  // The hint, with guards that confine the program to that value.
  int64_t Pin() const { return symbols_ == nullptr ? hint_ : PinSymbols(); }

  // Whether it is a plain integer, perhaps because it has been pinned.
  bool is_static() const { return symbols_ == nullptr || IsPinned(); }
  // Bounds on its value, which need not be tight.
  int64_t least() const { return symbols_ == nullptr ? hint_ : Bound(false); }
  int64_t most() const { return symbols_ == nullptr ? hint_ : Bound(true); }
  // Null for a size that was never symbolic.
  Symbols* symbols() const { return symbols_; }

  // Such as "2*batch*seq + 1", with what the guards imply put in.
  std::string ToString() const;
  // As it stood when it was made.
  std::string AsWritten() const;

  friend Size operator+(const Size& a, const Size& b) {
    return AreInts(a, b) ? Size(a.hint_ + b.hint_) : Combine('+', a, b);
  }
  friend Size operator-(const Size& a, const Size& b) {
    return AreInts(a, b) ? Size(a.hint_ - b.hint_) : Combine('-', a, b);
  }
  friend Size operator*(const Size& a, const Size& b) {
    return AreInts(a, b) ? Size(a.hint_ * b.hint_) : Combine('*', a, b);
  }
  // These two round down, as Python's do, and throw on a divisor of zero.
  friend Size operator/(const Size& a, const Size& b) { return Combine('/', a, b); }
  friend Size operator%(const Size& a, const Size& b) { return a - a / b * b; }
  Size operator-() const { return 0 - *this; }
  Size& operator+=(const Size& other) { return *this = *this + other; }
  Size& operator-=(const Size& other) { return *this = *this - other; }
  Size& operator*=(const Size& other) { return *this = *this * other; }
  Size& operator/=(const Size& other) { return *this = *this / other; }
  // These two record no guard, where std::min and std::max do.
  friend Size Min(const Size& a, const Size& b) { return Combine('<', a, b); }
  friend Size Max(const Size& a, const Size& b) { return Combine('>', a, b); }
  friend Size CeilDiv(const Size& a, const Size& b) { return (a + b - 1) / b; }
  friend Size RoundUp(const Size& a, const Size& multiple) {
    return CeilDiv(a, multiple) * multiple;
  }

  friend bool operator==(const Size& a, const Size& b) {
    return AreInts(a, b) ? a.hint_ == b.hint_ : GuardEqual(a, b);
  }
  friend bool operator<=(const Size& a, const Size& b) {
    return AreInts(a, b) ? a.hint_ <= b.hint_ : GuardAtMost(a, b);
  }
  friend bool operator>=(const Size& a, const Size& b) { return b <= a; }
  friend bool operator<(const Size& a, const Size& b) { return !(b <= a); }
  friend bool operator>(const Size& a, const Size& b) { return !(a <= b); }

  template <typename Sink>
  friend void AbslStringify(Sink& sink, const Size& size) {
    sink.Append(size.ToString());
  }

 private:
  friend class Symbols;
  friend class SizeValues;
  friend class Value;
  friend bool Same(const Size& a, const Size& b);
  friend bool KnownAtMost(const Size& a, const Size& b);

  static bool AreInts(const Size& a, const Size& b) {
    return a.symbols_ == nullptr && b.symbols_ == nullptr;
  }
  static Symbols& SymbolsOf(const Size& a, const Size& b);
  static Size Combine(char operation, const Size& a, const Size& b);
  static bool GuardEqual(const Size& a, const Size& b);
  static bool GuardAtMost(const Size& a, const Size& b);
  static bool AreSame(const Size& a, const Size& b);
  int64_t Estimate() const;
  int64_t PinSymbols() const;
  bool IsPinned() const;
  void NoteExamined() const;
  int64_t Bound(bool upper) const;

  int64_t hint_ = 0;
  Symbols* symbols_ = nullptr;
  // Which of the symbols' expressions it is.
  int expression_ = 0;
};

// These record no guard. Each is true only if it holds in every call, and false may mean "unknown".
// So they suit an optimisation, which may be skipped.
inline bool Same(const Size& a, const Size& b) {
  return a.hint_ == b.hint_ && (Size::AreInts(a, b) || Size::AreSame(a, b));
}
bool KnownAtMost(const Size& a, const Size& b);
// Whether the size depends on data, is positive at the hints, and may be 0 in another call. Every
// other axis is empty in all calls or in none.
bool MayBeEmpty(const Size& size);
// As `size == 0`, but false with no guard if the size `MayBeEmpty`. It is for code whose usual way
// is right for an empty axis too.
inline bool IsAlwaysZero(const Size& size) { return !MayBeEmpty(size) && size == 0; }
// a / b, if that is known to leave no remainder.
std::optional<Size> ExactQuotient(const Size& a, const Size& b);

// A shape, or another list of sizes. Its functions are found only through a `Sizes` argument, so
// that a list in braces still means the function of the same name for a `Shape`.
class Sizes : public std::vector<Size> {
 public:
  using std::vector<Size>::vector;
  Sizes(const Shape& shape) : std::vector<Size>(shape.begin(), shape.end()) {}

  Shape hints() const;
  Shape estimates() const;
  Shape Pin() const;
  bool is_static() const;

  // Guards that all are equal, or that one pair is not.
  friend bool operator==(const Sizes& a, const Sizes& b) { return a.Equals(b); }
  friend bool Same(const Sizes& a, const Sizes& b) { return a.IsSameAs(b); }
  friend Size NumElements(const Sizes& shape) { return shape.Product(); }
  friend Sizes RowMajorStrides(const Sizes& shape) { return shape.Strides(); }
  friend Sizes Permute(const Sizes& sizes, const Ints& order) { return sizes.Picked(order); }
  // Where two sizes differ and neither is a plain 1, this guards what their hints show.
  friend Sizes BroadcastShapes(const Sizes& a, const Sizes& b) { return a.BroadcastWith(b); }
  friend std::string ToString(const Sizes& sizes) { return sizes.Text(); }

 private:
  bool Equals(const Sizes& other) const;
  bool IsSameAs(const Sizes& other) const;
  Size Product() const;
  Sizes Strides() const;
  Sizes Picked(const Ints& order) const;
  Sizes BroadcastWith(const Sizes& other) const;
  std::string Text() const;
};

// A `TensorType` whose sizes may be symbolic.
struct SymbolicType {
  SymbolicType() = default;
  SymbolicType(DType element_type, Sizes sizes) : dtype(element_type), shape(std::move(sizes)) {}
  SymbolicType(const TensorType& type) : dtype(type.dtype), shape(type.shape) {}

  int64_t rank() const { return static_cast<int64_t>(shape.size()); }
  Size num_elements() const { return NumElements(shape); }
  Size num_bytes() const { return num_elements() * ByteWidth(dtype); }
  TensorType hints() const { return {dtype, shape.hints()}; }
  TensorType Pin() const { return {dtype, shape.Pin()}; }

  friend bool operator==(const SymbolicType& a, const SymbolicType& b) {
    return a.dtype == b.dtype && a.shape == b.shape;
  }
  friend bool Same(const SymbolicType& a, const SymbolicType& b) {
    return a.dtype == b.dtype && Same(a.shape, b.shape);
  }
  // "f32[batch,3]"
  friend std::string ToString(const SymbolicType& type) {
    return std::string(DTypeName(type.dtype)) + ToString(type.shape);
  }
  template <typename Sink>
  friend void AbslStringify(Sink& sink, const SymbolicType& type) {
    sink.Append(ToString(type));
  }

  DType dtype = DType::kF32;
  Sizes shape;
};

using SymbolicTypes = std::vector<SymbolicType>;

}  // namespace frit
