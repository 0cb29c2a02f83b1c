#pragma once

#include <initializer_list>
#include <limits>

#include "frit/backends/cpu/codegen/function_builder.h"

// Branch-free functions in f32 and f64, of any number of lanes. They are exact at zeros, infinities
// and NaN, and docs/cpu.md gives their bounds elsewhere. The coefficients are minimax or Chebyshev
// fits.
namespace frit::cpu::math {

// A value that is right only in the lanes where `holds` is true.
struct Partial {
  Expr value;
  Expr holds;
};

// ---- exponentials.cc ----

Expr Exp(Expr x);
Expr Expm1(Expr x);
Expr Log(Expr x);
Expr Log1p(Expr x);
Expr Pow(Expr x, Expr y);
Expr Sinh(Expr x);
Expr Cosh(Expr x);
Expr Tanh(Expr x);
Expr Asinh(Expr x);
Expr Acosh(Expr x);
Expr Atanh(Expr x);
Expr Erf(Expr x);
Expr Erfc(Expr x);
// For f32 alone.
Partial Lgamma(Expr x);

// ---- trigonometry.cc ----

Partial Sin(Expr x);
Partial Cos(Expr x);
Partial Tan(Expr x);
Expr Asin(Expr x);
Expr Acos(Expr x);
Expr Atan2(Expr y, Expr x);
Partial Mod(Expr x, Expr y);

// ---- What both use ----

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

inline bool IsF64(Expr x) { return LLVMGetTypeKind(x.element_type()) == LLVMDoubleTypeKind; }
inline Expr ToF64(Expr x) { return x.Convert(LLVMFPExt, x.builder().Type(DType::kF64)); }
inline Expr ToF32(Expr x) { return x.Convert(LLVMFPTrunc, x.builder().Type(DType::kF32)); }
inline Expr BitsOf(Expr x) { return x.BitsAs(IsF64(x) ? DType::kI64 : DType::kI32); }
inline Expr Negated(Expr x) { return x * -1; }
inline Expr Abs(Expr x) { return Intrinsic("llvm.fabs", {x}); }
inline Expr Sqrt(Expr x) { return Intrinsic("llvm.sqrt", {x}); }
inline Expr Trunc(Expr x) { return Intrinsic("llvm.trunc", {x}); }
inline Expr WithSignOf(Expr x, Expr sign) { return Intrinsic("llvm.copysign", {x, sign}); }

// The highest power's coefficient comes first.
using Coefficients = std::initializer_list<double>;
inline Expr Polynomial(Expr x, Coefficients coefficients) {
  Expr sum;
  for (double each : coefficients) sum = sum ? Fma(sum, x, each) : x.Like(each);
  return sum;
}
inline Expr Polynomial(Expr x, Coefficients in_f32, Coefficients in_f64) {
  return Polynomial(x, IsF64(x) ? in_f64 : in_f32);
}

}  // namespace frit::cpu::math
