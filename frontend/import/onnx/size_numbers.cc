#include "frit/frontend/import/onnx/size_numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdlib>

#include "frit/ir/error.h"

namespace frit::onnx_import {
namespace {

using enum ScalarOp;

// A ratio that is not whole is 1 / denominator or more from every integer. With numerators of this
// size, three roundings in f32 move it by less.
constexpr int64_t kMaxF32Numerator = 1 << 22;
constexpr int kMaxRoundings = 3;
constexpr int64_t kMaxDenominator = 1024;

Scalar ApplyToPlain(ScalarOp op, DType dtype, DType result_dtype, Scalar a, Scalar b) {
  if (op == kCast || op == kIdentity) return a.CastTo(result_dtype);
  if (op == kNot && dtype == DType::kBool) return a.AsInt() == 0;
  const auto apply = [&](auto x, auto y) {
    ApplyScalarOp(op, &x, &y, 1, &x);
    return Scalar(x).CastTo(result_dtype);
  };
  return IsFloat(dtype) ? apply(a.AsDouble(), b.AsDouble()) : apply(a.AsInt(), b.AsInt());
}

bool IsPowerOfTwo(const Size& size) {
  return size.is_static() && std::has_single_bit(static_cast<uint64_t>(size.hint()));
}

// The simplest ratio that rounds to a plain number, if there is a simple one.
MaybeNumber RatioNear(Scalar number, DType dtype) {
  if (!number.is_float()) return SizeNumber::Of(number.AsInt());
  const double value = number.AsDouble();
  for (int64_t denominator = 1; denominator <= kMaxDenominator; ++denominator) {
    const double numerator = std::round(value * static_cast<double>(denominator));
    if (!(std::abs(numerator) <= kMaxF32Numerator)) break;
    const double ratio = numerator / static_cast<double>(denominator);
    if (Scalar(ratio).CastTo(dtype).AsDouble() != value) continue;
    return SizeNumber{number, static_cast<int64_t>(numerator), denominator,
                      IsPowerOfTwo(denominator) ? 0 : 1};
  }
  return std::nullopt;
}

// Works out a result's ratio, or nothing. The caller gives it its hint.
class Arithmetic {
 public:
  Arithmetic(DType dtype, DType result_dtype, bool may_guard)
      : dtype_(dtype), result_dtype_(result_dtype), may_guard_(may_guard) {}

  MaybeNumber Apply(ScalarOp op, const SizeNumber& a, const SizeNumber& b) const {
    const MaybeNumber x = a.is_plain() ? RatioNear(a.hint, dtype_) : a;
    const MaybeNumber y = b.is_plain() ? RatioNear(b.hint, dtype_) : b;
    if (!x || !y) return std::nullopt;
    const MaybeNumber result = op < kAdd ? Unary(op, *x) : Binary(op, *x, *y);
    return result && Fits(*result) ? result : std::nullopt;
  }

 private:
  // Whether a <= b, if that is known or may be guarded.
  std::optional<bool> AtMost(const Size& a, const Size& b) const {
    if (may_guard_) return a <= b;
    if (a.hint() <= b.hint() ? KnownAtMost(a, b) : KnownAtMost(b + 1, a)) {
      return a.hint() <= b.hint();
    }
    return std::nullopt;
  }

  std::optional<bool> Equal(const Size& a, const Size& b) const {
    if (may_guard_) return a == b;
    if (Same(a, b)) return true;
    if (AtMost(a, b) == false || AtMost(b, a) == false) return false;
    return std::nullopt;
  }

  bool IsWithin(const Size& size, int64_t limit) const {
    return std::abs(size.hint()) <= limit && AtMost(size, limit) == true &&
           AtMost(-limit, size) == true;
  }

  bool Fits(const SizeNumber& number) const {
    if (result_dtype_ == DType::kI64 || result_dtype_ == DType::kBool) return true;
    const int64_t limit = result_dtype_ == DType::kF64   ? kMaxElements
                          : result_dtype_ == DType::kF32 ? kMaxF32Numerator
                          : result_dtype_ == DType::kI32 ? INT32_MAX
                                                         : 0;
    return limit > 0 && number.roundings <= kMaxRoundings &&
           number.denominator.hint() <= kMaxF32Numerator && IsWithin(number.numerator, limit);
  }

  static MaybeNumber Truth(std::optional<bool> holds, bool is_negated = false) {
    return holds ? MaybeNumber(SizeNumber::Of(*holds != is_negated)) : std::nullopt;
  }

  // `b` is positive.
  MaybeNumber Truncated(const Size& a, const Size& b) const {
    if (KnownAtMost(a, 0)) return SizeNumber::Of(-(-a / b));
    if (const std::optional<Size> quotient = ExactQuotient(a, b)) return SizeNumber::Of(*quotient);
    const std::optional<bool> is_natural = AtMost(0, a);
    if (!is_natural) return std::nullopt;
    return SizeNumber::Of(*is_natural ? a / b : -(-a / b));
  }

  MaybeNumber Unary(ScalarOp op, SizeNumber x) const {
    switch (op) {
      case kCast:
        if (result_dtype_ == DType::kBool) return Truth(Equal(x.numerator, 0), true);
        if (!IsFloat(result_dtype_)) return Truncated(x.numerator, x.denominator);
        if (x.roundings > 0 && result_dtype_ != DType::kF64) ++x.roundings;
        return x;
      case kIdentity:
        return x;
      case kNegate:
        x.numerator = -x.numerator;
        return x;
      case kAbs:
        if (x.roundings > 0) return std::nullopt;
        x.numerator = Max(x.numerator, -x.numerator);
        return x;
      case kFloor:
        return SizeNumber::Of(x.numerator / x.denominator);
      case kCeil:
        return SizeNumber::Of(CeilDiv(x.numerator, x.denominator));
      case kTrunc:
        return Truncated(x.numerator, x.denominator);
      case kRound:
        return x.is_whole() ? MaybeNumber(x) : std::nullopt;
      default:
        return std::nullopt;
    }
  }

  // A size times or over a constant such as 0.7, which no float holds. The ratio serves for as long
  // as the float arithmetic gives each whole result exactly.
  MaybeNumber Scaled(ScalarOp op, const Size& size, const SizeNumber& constant) const {
    const int64_t above = (op == kMultiply ? constant.numerator : constant.denominator).hint();
    const int64_t below = (op == kMultiply ? constant.denominator : constant.numerator).hint();
    if (!may_guard_ || above <= 0 || below <= 0) return std::nullopt;
    int64_t multiple = below;
    for (; multiple <= kMaxF32Numerator / above; multiple += below) {
      const int64_t exact = multiple / below * above;
      const Scalar rounded = ApplyToPlain(op, dtype_, dtype_, multiple, constant.hint);
      if (rounded.AsDouble() != static_cast<double>(exact)) break;
    }
    if (!IsWithin(size, std::min(multiple - 1, kMaxF32Numerator / above))) return std::nullopt;
    return SizeNumber{{}, size * above, below, 2};
  }

  MaybeNumber WithRoundings(ScalarOp op, const SizeNumber& x, const SizeNumber& y) const {
    if (y.roundings > 0 && x.roundings == 0 && op == kAdd) return WithRoundings(op, y, x);
    if (x.is_plain() && y.is_whole() && op == kMultiply) return Scaled(op, y.numerator, x);
    if (y.is_plain() && x.is_whole() && (op == kMultiply || op == kDivide)) {
      return Scaled(op, x.numerator, y);
    }
    if (!y.is_plain() || !y.is_whole() || (op != kAdd && op != kSubtract)) return std::nullopt;
    const Size addend = (op == kAdd ? y.numerator : -y.numerator) * x.denominator;
    return SizeNumber{{}, x.numerator + addend, x.denominator, x.roundings + 1};
  }

  MaybeNumber Quotient(ScalarOp op, const Size& a, const Size& b) const {
    if (b.hint() == 0 || AtMost(1, b.hint() > 0 ? b : -b) != true) return std::nullopt;
    if (b.hint() < 0) return Quotient(op, op == kMod ? a : -a, -b);
    if (op == kDivide && IsFloat(dtype_)) {
      if (const std::optional<Size> whole = ExactQuotient(a, b)) return SizeNumber::Of(*whole);
      return SizeNumber{{}, a, b, IsPowerOfTwo(b) ? 0 : 1};
    }
    const MaybeNumber quotient = Truncated(a, b);
    return op == kMod && quotient ? SizeNumber::Of(a - quotient->numerator * b) : quotient;
  }

  MaybeNumber Binary(ScalarOp op, const SizeNumber& x, const SizeNumber& y) const {
    if (x.roundings > 0 || y.roundings > 0) return WithRoundings(op, x, y);
    const Size common = Max(x.denominator, y.denominator);
    const Size a = x.numerator * (common / x.denominator);
    const Size b = y.numerator * (common / y.denominator);
    switch (op) {
      case kAdd:
        return SizeNumber{{}, a + b, common};
      case kSubtract:
        return SizeNumber{{}, a - b, common};
      case kMultiply:
        return SizeNumber{{}, x.numerator * y.numerator, x.denominator * y.denominator};
      case kDivide:
        return Quotient(op, a, b);
      case kMod:
        return common == 1 ? Quotient(op, a, b) : std::nullopt;
      case kPow:
        return common == 1 && Same(b, 2) ? MaybeNumber(SizeNumber::Of(a * a)) : std::nullopt;
      case kMax:
        return SizeNumber{{}, Max(a, b), common};
      case kMin:
        return SizeNumber{{}, Min(a, b), common};
      case kEqual:
      case kNotEqual:
        return Truth(Equal(a, b), op == kNotEqual);
      case kLessEqual:
      case kGreater:
        return Truth(AtMost(a, b), op == kGreater);
      case kGreaterEqual:
      case kLess:
        return Truth(AtMost(b, a), op == kLess);
      default:
        return std::nullopt;
    }
  }

  DType dtype_;
  DType result_dtype_;
  bool may_guard_;
};

}  // namespace

bool SizeNumber::is_whole() const {
  if (is_plain()) return !hint.is_float() || std::trunc(hint.AsDouble()) == hint.AsDouble();
  return Same(denominator, 1);
}

Size SizeNumber::AsSize() const { return !is_plain() && is_whole() ? numerator : Pin().AsInt(); }

Scalar SizeNumber::Pin() const {
  numerator.Pin();
  denominator.Pin();
  return hint;
}

MaybeNumber Apply(ScalarOp op, DType dtype, DType result_dtype, const MaybeNumber& a,
                  const MaybeNumber& b, Effort effort) {
  if (!a || !b) {
    const MaybeNumber& known = a ? a : b;
    const bool settles = known && dtype == DType::kBool && (op == kAnd || op == kOr) &&
                         (known->hint.AsInt() != 0) == (op == kOr);
    return settles ? known : std::nullopt;
  }
  const SizeNumber plain{ApplyToPlain(op, dtype, result_dtype, a->hint, b->hint)};
  if (a->is_plain() && b->is_plain()) return plain;
  // This fails where a size would overflow, or grow too intricate.
  const absl::StatusOr<MaybeNumber> result =
      Guard([&] { return Arithmetic(dtype, result_dtype, effort >= kGuards).Apply(op, *a, *b); });
  if (MaybeNumber number = result.value_or(std::nullopt)) {
    // A ratio whose sizes have cancelled is still rounded by them.
    if (!number->is_plain() || number->roundings == 0) {
      number->hint = plain.hint;
      return number;
    }
  }
  if (effort < kPins) return std::nullopt;
  a->Pin();
  b->Pin();
  return plain;
}

}  // namespace frit::onnx_import
