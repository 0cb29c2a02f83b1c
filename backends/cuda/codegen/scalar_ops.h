#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "frit/ir/core/scalar_op.h"
#include "frit/ir/tensor/scalar.h"

// CUDA C++ expressions with the interpreter's meaning. The prelude names each type as Frit does.
// Operands must need no parentheses, and may be evaluated more than once.
namespace frit::cuda {

// In memory a bool is a byte, and any but zero is true.
std::string_view StoredType(DType dtype);

std::string Literal(Scalar value, DType dtype);
std::string CastExpression(std::string_view x, DType from, DType to);
// `dtype` is that of the last operand, and is not a half.
std::string ScalarExpression(ScalarOp op, DType dtype, const std::vector<std::string>& operands);
// a * b + c, rounded once.
std::string MultiplyAddExpression(DType dtype, const std::string& a, const std::string& b,
                                  const std::string& c);

}  // namespace frit::cuda
