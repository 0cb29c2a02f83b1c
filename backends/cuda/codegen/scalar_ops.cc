#include "frit/backends/cuda/codegen/scalar_ops.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "frit/ir/error.h"

namespace frit::cuda {
namespace {

using enum ScalarOp;

struct Spelling {
  ScalarOp op;
  std::string_view text;
};

// $0 and $1 are the operands, $2 their type, $3 an unsigned type as wide, and $4 their bits.
constexpr Spelling kOnAnyType[] = {
    {kIdentity, "$0"},        {kMax, "Max($0, $1)"},   {kMin, "Min($0, $1)"},
    {kEqual, "$0 == $1"},     {kNotEqual, "$0 != $1"}, {kLess, "$0 < $1"},
    {kLessEqual, "$0 <= $1"}, {kGreater, "$0 > $1"},   {kGreaterEqual, "$0 >= $1"},
    {kAnd, "$2($0 & $1)"},    {kOr, "$2($0 | $1)"},    {kXor, "$2($0 ^ $1)"}};

constexpr Spelling kOnBools[] = {{kNot, "!$0"}};

constexpr Spelling kOnIntegers[] = {{kNegate, "$2(0 - $3($0))"},
                                    {kAbs, "$2($0 < 0 ? 0 - $3($0) : $3($0))"},
                                    {kNot, "$2(~$0)"},
                                    {kAdd, "$2($3($0) + $3($1))"},
                                    {kSubtract, "$2($3($0) - $3($1))"},
                                    {kMultiply, "$2($3($0) * $3($1))"},
                                    {kDivide, "Divide($0, $1)"},
                                    {kMod, "Mod($0, $1)"},
                                    {kPow, "Pow($0, $1)"},
                                    {kShiftLeft, "$2($3($1) < $4 ? $3($0) << $1 : 0)"},
                                    {kShiftRight, "$2($0 >> ($3($1) < $4 ? $1 : $4 - 1))"}};

// lgammaf states no error bound near its negative zeros.
constexpr Spelling kOnFloats[] = {{kNegate, "-$0"},       {kAdd, "$0 + $1"},
                                  {kSubtract, "$0 - $1"}, {kMultiply, "$0 * $1"},
                                  {kDivide, "$0 / $1"},   {kLgamma, "$2(lgamma(f64($0)))"}};

constexpr Spelling kMathFunctions[] = {
    {kAbs, "fabs"},  {kFloor, "floor"}, {kCeil, "ceil"},   {kRound, "rint"},  {kTrunc, "trunc"},
    {kSqrt, "sqrt"}, {kExp, "exp"},     {kExpm1, "expm1"}, {kLog, "log"},     {kLog1p, "log1p"},
    {kTanh, "tanh"}, {kErf, "erf"},     {kErfc, "erfc"},   {kSin, "sin"},     {kCos, "cos"},
    {kTan, "tan"},   {kAsin, "asin"},   {kAcos, "acos"},   {kAtan, "atan"},   {kSinh, "sinh"},
    {kCosh, "cosh"}, {kAsinh, "asinh"}, {kAcosh, "acosh"}, {kAtanh, "atanh"}, {kMod, "fmod"},
    {kPow, "pow"},   {kAtan2, "atan2"}};

std::string_view Find(std::span<const Spelling> table, ScalarOp op) {
  const auto found = std::ranges::find(table, op, &Spelling::op);
  return found == table.end() ? "" : found->text;
}

}  // namespace

std::string_view StoredType(DType dtype) {
  return DTypeName(dtype == DType::kBool ? DType::kU8 : dtype);
}

std::string Literal(Scalar value, DType dtype) {
  if (!IsFloat(dtype)) {
    // The lowest i64 is the negation of no literal.
    const int64_t number = value.AsInt();
    return number < 0 ? absl::StrCat(dtype, "(", number + 1, " - 1)")
                      : absl::StrCat(dtype, "(", number, ")");
  }
  const double number = value.AsDouble();
  if (std::isfinite(number)) return absl::StrFormat("%v(%a)", dtype, number);
  return absl::StrFormat("%v(__uint_as_float(%#x))", dtype,
                         std::bit_cast<uint32_t>(static_cast<float>(number)));
}

std::string CastExpression(std::string_view x, DType from, DType to) {
  if (from == to) return std::string(x);
  if (IsHalf(from)) return CastExpression(absl::StrCat("Widen(", x, ")"), DType::kF32, to);
  if (IsHalf(to)) {
    return absl::StrCat(to == DType::kF16 ? "ToF16(" : "ToBF16(",
                        CastExpression(x, from, DType::kF32), ")");
  }
  if (IsFloat(from) && IsInteger(to)) {
    return absl::StrCat(to, "(ToInteger<", std::max(to, DType::kI32), ">(", x, "))");
  }
  return absl::StrCat(to, "(", x, ")");
}

std::string ScalarExpression(ScalarOp op, DType dtype, const std::vector<std::string>& operands) {
  if (op == kSelect) return absl::StrCat(operands[0], " ? ", operands[1], " : ", operands[2]);
  const std::string_view function = Find(kMathFunctions, op);
  if (IsFloat(dtype) && !function.empty()) {
    return absl::StrCat(function, dtype == DType::kF32 ? "f(" : "(", absl::StrJoin(operands, ", "),
                        ")");
  }
  std::string_view text = IsFloat(dtype)     ? Find(kOnFloats, op)
                          : IsInteger(dtype) ? Find(kOnIntegers, op)
                                             : Find(kOnBools, op);
  if (text.empty()) text = Find(kOnAnyType, op);
  Require(!text.empty(), "scalar op ", static_cast<int>(op), " is not defined on ", dtype);
  const int bits = dtype == DType::kI64 ? 64 : 32;
  return absl::Substitute(text, operands.front(), operands.back(), DTypeName(dtype),
                          absl::StrCat("u", bits), bits);
}

std::string MultiplyAddExpression(DType dtype, const std::string& a, const std::string& b,
                                  const std::string& c) {
  if (IsFloat(dtype)) {
    return absl::StrCat(dtype == DType::kF32 ? "fmaf(" : "fma(", a, ", ", b, ", ", c, ")");
  }
  return ScalarExpression(kAdd, dtype, {ScalarExpression(kMultiply, dtype, {a, b}), c});
}

}  // namespace frit::cuda
