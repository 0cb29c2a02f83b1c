#pragma once

#include <vector>

#include "frit/backends/cpu/codegen/function_builder.h"
#include "frit/ir/core/scalar_op.h"

// The primitives' meaning, lane by lane.
namespace frit::cpu {

// `dtype` is that of the last operand.
Expr EmitScalarOp(ScalarOp op, DType dtype, const std::vector<Expr>& operands);
Expr EmitCast(Expr x, DType from, DType to);

}  // namespace frit::cpu
