#pragma once

#include <cstdint>

namespace frit {

// What an elementwise primitive does to one element, and how a reduction combines two.
enum class ScalarOp : uint8_t {
  kNone,
  // One operand.
  kIdentity,
  kCast,
  kNegate,
  kAbs,
  kNot,
  kFloor,
  kCeil,
  kRound,
  kTrunc,
  kSqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kTanh,
  kErf,
  kErfc,
  kLgamma,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kAsinh,
  kAcosh,
  kAtanh,
  // Two operands.
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kMod,
  kPow,
  kAtan2,
  kMax,
  kMin,
  kAnd,
  kOr,
  kXor,
  kShiftLeft,
  kShiftRight,
  // Two operands, and a bool result.
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kGreater,
  kGreaterEqual,
  // Three operands.
  kSelect,
};

constexpr bool IsComparison(ScalarOp op) {
  return op >= ScalarOp::kEqual && op <= ScalarOp::kGreaterEqual;
}

// The reference meaning of the ops of one or two operands: out[i] = op(a[i], b[i]). Results are
// not yet rounded or wrapped to a dtype. An op of one operand ignores `b`.
void ApplyScalarOp(ScalarOp op, const double* a, const double* b, int64_t count, double* out);
void ApplyScalarOp(ScalarOp op, const int64_t* a, const int64_t* b, int64_t count, int64_t* out);

}  // namespace frit
