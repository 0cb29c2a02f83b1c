#pragma once

#include <functional>
#include <string_view>

#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"

// How an ATen-level composite is registered, and PyTorch's rules for the dtype it computes in.
namespace frit::aten {

// A function, or a lambda with no captures, that builds an op's result or results.
struct Decomposition {
  Decomposition(Value (*build)(const Op&));
  Decomposition(Values (*build)(const Op&));
  template <typename Lambda>
  Decomposition(Lambda lambda) : Decomposition(+lambda) {}

  std::function<Values(const Op&)> apply;
};

// `signature` is a schema, whose namespace is aten unless given. Ops that differ only in name share
// one, as in "view.default|_unsafe_view.default(Tensor self, int[] size)".
void Define(std::string_view signature, const Decomposition& decomposition, uint32_t traits = 0);

// For an op whose results' shapes depend on data. `find` adds the ops that read those sizes, once,
// as the op is made. What it returns becomes a last parameter, `found`, for the decomposition.
void DefineFromData(std::string_view signature, Values (*find)(const Op&),
                    const Decomposition& decomposition, uint32_t traits = 0);
// The same, where `read_sizes` sets the op's own parameters, as `OpDef::read_sizes` says.
void DefineReading(std::string_view signature, void (*read_sizes)(Op&),
                   const Decomposition& decomposition, uint32_t traits = 0);
Value Found(const Op& op, size_t index = 0);

// ATen's TensorOptions, for use in a signature.
#define FRIT_TENSOR_OPTIONS \
  "DType? dtype=None, Any layout=None, Any device=None, Any pin_memory=None"

// For a decomposition that serves several schemas: None, or false, if this one lacks the parameter.
const Argument& Optional(const Op& op, std::string_view parameter);
bool Flag(const Op& op, std::string_view parameter);
double RealOr(const Op& op, std::string_view parameter, double otherwise);
DType DTypeOr(const Op& op, DType otherwise);

// The op's `size` and `dtype` where it has them, and otherwise those of its `self`.
SymbolicType RequestedType(const Op& op, DType usual = DType::kF32);

// As torch.result_type: a number or a rank-0 tensor counts only if it is of a higher kind (bool,
// integer, float) than the other operands. None takes no part.
DType ResultType(const Arguments& operands);
// The dtype that arithmetic on `dtype` is done in, before one final rounding.
DType OpMath(DType dtype);
inline Value Widen(Value x) { return Cast(x, OpMath(x.dtype())); }
inline DType FloatType(DType dtype) { return IsFloat(dtype) ? dtype : DType::kF32; }
// A tensor or a number, which may be a symbolic size, as a tensor of `dtype`. None gives null.
Value AsTensor(Module& module, const Argument& operand, DType dtype);

enum Promotion : uint8_t {
  // The formula is exact, so it runs in the promoted dtype. Its result may have another dtype.
  kExact,
  // The formula runs in the `OpMath` dtype, and is rounded to the promoted dtype.
  kArithmetic,
  // Likewise, but integers and bools are promoted to f32.
  kFloating,
};

// A formula over an op's first one, two or three arguments, once they are promoted.
struct Formula {
  Formula(Value (*formula)(Value));
  Formula(Value (*formula)(Value, const Op&));
  Formula(Value (*formula)(Value, Value));
  Formula(Value (*formula)(Value, Value, const Op&));
  Formula(Value (*formula)(Value, Value, Value, const Op&));
  template <typename Lambda>
  Formula(Lambda lambda) : Formula(+lambda) {}

  int arity;
  std::function<Value(const Values&, const Op&)> apply;
};

Value ApplyPromoted(const Op& op, Promotion promotion, const Formula& formula);

// An elementwise composite. A bare name stands for "NAME.default(Tensor self)".
void Pointwise(std::string_view signature, Promotion promotion, const Formula& formula,
               uint32_t traits = 0);

// Formulas that are one primitive.
template <ScalarOp kOp>
Value UnaryOf(Value x) {
  return Unary(kOp, x);
}

template <ScalarOp kOp>
Value BinaryOf(Value x, Value y) {
  return Binary(kOp, x, y);
}

}  // namespace frit::aten
