#pragma once

#include "frit/backends/cpu/codegen/function_builder.h"

// Branch-free f32 functions of any number of lanes. They are exact at zeros, infinities and NaN,
// and docs/cpu.md gives their bounds elsewhere. The coefficients are minimax fits of the relative
// error.
namespace frit::cpu::math {

Expr Exp(Expr x);
Expr Expm1(Expr x);
Expr Log(Expr x);
Expr Log1p(Expr x);
Expr Tanh(Expr x);
Expr Erf(Expr x);

}  // namespace frit::cpu::math
