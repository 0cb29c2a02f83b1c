#include "frit/backends/cpu/codegen/scalar_ops.h"

#include <algorithm>
#include <cstddef>

#include "frit/backends/cpu/codegen/vector_math.h"
#include "frit/backends/cpu/generated/generated_kernel.h"

namespace frit::cpu {
namespace {

using enum ScalarOp;

Expr CallReference(ScalarOp op, DType dtype, Expr a, Expr b) {
  FunctionBuilder& builder = a.builder();
  const DType wide = IsFloat(dtype) ? DType::kF64 : DType::kI64;
  const int lanes = std::max(a.lanes(), b.lanes());
  const auto spill = [&](Expr operand) {
    const Expr slot = builder.Variable(LLVMArrayType2(builder.Type(wide), lanes));
    builder.Store(EmitCast(operand.Spread(lanes), dtype, wide), slot);
    return slot;
  };
  const Expr first = spill(a);
  const size_t member =
      IsFloat(dtype) ? offsetof(KernelCall, apply_to_floats) : offsetof(KernelCall, apply_to_ints);
  builder.CallPointer(builder.Argument(member, builder.PointerType()),
                      {builder.Int(static_cast<int>(op)), first,
                       a.get() == b.get() ? first : spill(b), builder.Int(lanes), first});
  return EmitCast(builder.Load(builder.Type(wide, lanes), first), wide, dtype);
}

// The rare vector that has a lane outside the inline form's range goes to the C library.
Expr OrReference(const math::Partial& partial, ScalarOp op, DType dtype, Expr a, Expr b) {
  FunctionBuilder& builder = a.builder();
  const Expr result = builder.Variable(partial.value.type());
  builder.Store(partial.value, result);
  builder.IfRarely(AnyLane(partial.holds ^ true), [&] {
    builder.Store(Select(partial.holds, partial.value, CallReference(op, dtype, a, b)), result);
  });
  return builder.Load(partial.value.type(), result);
}

Expr IsLess(DType dtype, Expr a, Expr b) { return IsSigned(dtype) ? a < b : IsBelowUnsigned(a, b); }

Expr IsAtMost(DType dtype, Expr a, Expr b) {
  return Compare(IsSigned(dtype) ? LLVMIntSLE : LLVMIntULE, LLVMRealOLE, a, b);
}

Expr Extreme(ScalarOp op, DType dtype, Expr a, Expr b) {
  const Expr pick = Select(op == kMax ? IsLess(dtype, a, b) : IsLess(dtype, b, a), b, a);
  if (!IsFloat(dtype)) return pick;
  // All ones is a NaN, and an OR is cheaper than a second select.
  const DType bits = dtype == DType::kF32 ? DType::kI32 : DType::kI64;
  return (pick.BitsAs(bits) | IsNan(b).Convert(LLVMSExt, a.builder().Type(bits))).BitsAs(dtype);
}

// The processor traps on a divisor of 0, and on the lowest value over -1.
Expr DivideIntegers(ScalarOp op, DType dtype, Expr a, Expr b) {
  const Expr is_zero = IsEqual(b, 0);
  const Expr is_minus_one = IsSigned(dtype) ? IsEqual(b, -1) : is_zero.Like(false);
  const LLVMOpcode opcode = op == kDivide ? (IsSigned(dtype) ? LLVMSDiv : LLVMUDiv)
                                          : (IsSigned(dtype) ? LLVMSRem : LLVMURem);
  const Expr result = Arithmetic(opcode, opcode, a, Select(is_zero | is_minus_one, 1, b));
  return op == kMod ? Select(is_zero, a, result)
                    : Select(is_zero, 0, Select(is_minus_one, 0 - a, result));
}

Expr Shift(ScalarOp op, DType dtype, Expr a, Expr amount) {
  const int64_t width = 8 * ByteWidth(dtype);
  const Expr fits = IsBelowUnsigned(amount, width);
  if (op == kShiftRight && IsSigned(dtype)) return a >> Select(fits, amount, width - 1);
  const LLVMOpcode opcode = op == kShiftLeft ? LLVMShl : LLVMLShr;
  return Select(fits, Arithmetic(opcode, opcode, a, amount & (width - 1)), 0);
}

Expr WidenHalf(Expr x, DType from) {
  FunctionBuilder& builder = x.builder();
  if (from == DType::kBF16)
    return (x.Convert(LLVMZExt, builder.Type(DType::kI32)) << 16).BitsAs(DType::kF32);
  return x.Convert(LLVMBitCast, builder.HalfType()).Convert(LLVMFPExt, builder.Type(DType::kF32));
}

Expr RoundToHalf(Expr x, DType to) {
  FunctionBuilder& builder = x.builder();
  if (to == DType::kF16) return x.Convert(LLVMFPTrunc, builder.HalfType()).BitsAs(DType::kI16);
  const Expr bits = x.BitsAs(DType::kI32);
  const Expr rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  return Select(IsNan(x), 0x7fc0, rounded).Convert(LLVMTrunc, builder.Type(DType::kI16));
}

}  // namespace

Expr EmitCast(Expr x, DType from, DType to) {
  if (from == to) return x;
  if (IsHalf(from)) return EmitCast(WidenHalf(x, from), DType::kF32, to);
  if (IsHalf(to)) return RoundToHalf(EmitCast(x, from, DType::kF32), to);
  if (to == DType::kBool) return IsNotEqual(x, 0);
  LLVMTypeRef type = x.builder().Type(to);
  if (IsFloat(from) && IsFloat(to)) return x.Convert(to > from ? LLVMFPExt : LLVMFPTrunc, type);
  if (IsFloat(to)) return x.Convert(IsSigned(from) ? LLVMSIToFP : LLVMUIToFP, type);
  if (IsFloat(from)) {
    const DType wide = std::max(to, DType::kI32);
    const double lowest = Scalar::Lowest(wide).AsDouble();
    const Expr fitted = Select((x > lowest) & (x < -lowest), x, lowest);
    return EmitCast(fitted.Convert(LLVMFPToSI, x.builder().Type(wide)), wide, to);
  }
  if (from != DType::kBool && ByteWidth(to) <= ByteWidth(from)) {
    return ByteWidth(to) == ByteWidth(from) ? x : x.Convert(LLVMTrunc, type);
  }
  return x.Convert(IsSigned(from) ? LLVMSExt : LLVMZExt, type);
}

Expr EmitScalarOp(ScalarOp op, DType dtype, const std::vector<Expr>& operands) {
  const Expr a = operands.front();
  const Expr b = operands.back();
  const auto or_reference = [&](const math::Partial& partial) {
    return OrReference(partial, op, dtype, a, b);
  };
  switch (op) {
    case kNegate:
      return IsFloat(dtype) ? a.builder().Wrap(LLVMBuildFNeg(a.builder().get(), a.get(), ""))
                            : 0 - a;
    case kAbs:
      return IsFloat(dtype) ? Intrinsic("llvm.fabs", {a})
                            : Select(IsLess(dtype, a, a.Like(0)), 0 - a, a);
    case kNot:
      return a ^ -1;
    case kFloor:
      return Intrinsic("llvm.floor", {a});
    case kCeil:
      return Intrinsic("llvm.ceil", {a});
    case kRound:
      return Intrinsic("llvm.roundeven", {a});
    case kTrunc:
      return Intrinsic("llvm.trunc", {a});
    case kSqrt:
      return Intrinsic("llvm.sqrt", {a});
    case kExp:
      return math::Exp(a);
    case kExpm1:
      return math::Expm1(a);
    case kLog:
      return math::Log(a);
    case kLog1p:
      return math::Log1p(a);
    case kTanh:
      return math::Tanh(a);
    case kErf:
      return math::Erf(a);
    case kErfc:
      return math::Erfc(a);
    case kAsin:
      return math::Asin(a);
    case kAcos:
      return math::Acos(a);
    case kSinh:
      return math::Sinh(a);
    case kCosh:
      return math::Cosh(a);
    case kAsinh:
      return math::Asinh(a);
    case kAcosh:
      return math::Acosh(a);
    case kAtanh:
      return math::Atanh(a);
    case kSin:
      return or_reference(math::Sin(a));
    case kCos:
      return or_reference(math::Cos(a));
    case kTan:
      return or_reference(math::Tan(a));
    case kLgamma:
      return dtype == DType::kF32 ? or_reference(math::Lgamma(a)) : CallReference(op, dtype, a, a);
    case kAtan:
      return math::Atan2(a, a.Like(1));
    case kAtan2:
      return math::Atan2(a, b);
    case kPow:
      return IsFloat(dtype) ? math::Pow(a, b) : CallReference(op, dtype, a, b);
    case kAdd:
      return a + b;
    case kSubtract:
      return a - b;
    case kMultiply:
      return a * b;
    case kDivide:
      return IsFloat(dtype) ? a / b : DivideIntegers(op, dtype, a, b);
    case kMod:
      return IsFloat(dtype) ? or_reference(math::Mod(a, b)) : DivideIntegers(op, dtype, a, b);
    case kMax:
    case kMin:
      return Extreme(op, dtype, a, b);
    case kAnd:
      return a & b;
    case kOr:
      return a | b;
    case kXor:
      return a ^ b;
    case kShiftLeft:
    case kShiftRight:
      return Shift(op, dtype, a, b);
    case kEqual:
      return IsEqual(a, b);
    case kNotEqual:
      return IsNotEqual(a, b);
    case kLess:
      return IsLess(dtype, a, b);
    case kLessEqual:
      return IsAtMost(dtype, a, b);
    case kGreater:
      return IsLess(dtype, b, a);
    case kGreaterEqual:
      return IsAtMost(dtype, b, a);
    case kSelect:
      return Select(a, operands[1], b);
    default:
      return CallReference(op, dtype, a, b);
  }
}

}  // namespace frit::cpu
