#include "frit/frontend/ops/define.h"

#include <algorithm>

#include "absl/strings/str_split.h"

namespace frit::aten {
namespace {

int KindOf(DType dtype) { return IsFloat(dtype) ? 2 : IsInteger(dtype) ? 1 : 0; }

DType PromoteTypes(DType a, DType b) {
  if (KindOf(a) != KindOf(b)) return std::max(a, b);
  return *std::ranges::find_if(kAllDTypes, [&](DType holder) {
    return HoldsEveryValueOf(holder, a) && HoldsEveryValueOf(holder, b);
  });
}

void Register(std::string_view signature, const std::function<Values(const Op&)>& decompose,
              uint32_t traits, const std::function<void(Op&)>& read_sizes = nullptr) {
  const Schema shared(signature);
  for (std::string_view name : absl::StrSplit(shared.name(), '|')) {
    const bool has_namespace = std::ranges::count(name, '.') > 1;
    RegisterOp(
        {.schema = Schema(absl::StrCat(has_namespace ? "" : "aten.", name), shared.parameters()),
         .traits = traits,
         .decompose = decompose,
         .read_sizes = read_sizes});
  }
}

}  // namespace

Decomposition::Decomposition(Value (*build)(const Op&))
    : apply([build](const Op& op) { return Values{build(op)}; }) {}
Decomposition::Decomposition(Values (*build)(const Op&)) : apply(build) {}

void Define(std::string_view signature, const Decomposition& decomposition, uint32_t traits) {
  Register(signature, decomposition.apply, traits);
}

void DefineFromData(std::string_view signature, Values (*find)(const Op&),
                    const Decomposition& decomposition, uint32_t traits) {
  signature.remove_suffix(1);
  Register(absl::StrCat(signature, ", Tensor[] found=[])"), decomposition.apply, traits,
           [find](Op& op) {
             if (op["found"].values().empty()) op.SetArgument("found", find(op));
           });
}

void DefineReading(std::string_view signature, void (*read_sizes)(Op&),
                   const Decomposition& decomposition, uint32_t traits) {
  Register(signature, decomposition.apply, traits, read_sizes);
}

Value Found(const Op& op, size_t index) {
  const Values& found = op["found"].values();
  Require(index < found.size(), "'found' is too short");
  return found[index];
}

const Argument& Optional(const Op& op, std::string_view parameter) {
  static const auto* none = new Argument;
  return op.def().schema.Find(parameter) < 0 ? *none : op[parameter];
}

bool Flag(const Op& op, std::string_view parameter) {
  const Argument& flag = Optional(op, parameter);
  return !flag.is_none() && flag.boolean();
}

double RealOr(const Op& op, std::string_view parameter, double otherwise) {
  return Optional(op, parameter).is_none() ? otherwise : op[parameter].real();
}

DType DTypeOr(const Op& op, DType otherwise) {
  const Argument& dtype = Optional(op, "dtype");
  return dtype.is_none() ? otherwise : dtype.dtype();
}

SymbolicType RequestedType(const Op& op, DType usual) {
  const Value like = Optional(op, "self").value();
  const Argument& size = Optional(op, "size");
  return {DTypeOr(op, like ? like.dtype() : usual),
          size.is_none() ? (like ? like.sizes() : Sizes()) : size.sizes()};
}

DType ResultType(const Arguments& operands) {
  // Tensors with axes, rank-0 tensors, and numbers. Bool yields to every other dtype.
  DType by_priority[] = {DType::kBool, DType::kBool, DType::kBool};
  for (const Argument& operand : operands) {
    if (operand.Is<Value>()) {
      DType& dtype = by_priority[operand.value().rank() == 0 ? 1 : 0];
      dtype = PromoteTypes(dtype, operand.value().dtype());
    } else if (!operand.is_none()) {
      const Scalar number = operand.is_symbolic() ? operand.size().hint() : operand.scalar();
      by_priority[2] = std::max(by_priority[2], number.is_float() ? DType::kF32 : number.dtype());
    }
  }
  return *std::ranges::max_element(by_priority, {}, KindOf);
}

DType OpMath(DType dtype) {
  return IsHalf(dtype) ? DType::kF32 : dtype == DType::kBool ? DType::kI64 : dtype;
}

Value AsTensor(Module& module, const Argument& operand, DType dtype) {
  if (operand.is_none()) return {};
  if (operand.Is<Value>()) return Cast(operand.value(), dtype);
  if (operand.is_symbolic()) return SizeValue(module, operand.size(), dtype);
  return Fill(module, {}, operand.scalar(), dtype);
}

Formula::Formula(Value (*formula)(Value))
    : arity(1), apply([formula](const Values& x, const Op&) { return formula(x[0]); }) {}
Formula::Formula(Value (*formula)(Value, const Op&))
    : arity(1), apply([formula](const Values& x, const Op& op) { return formula(x[0], op); }) {}
Formula::Formula(Value (*formula)(Value, Value))
    : arity(2), apply([formula](const Values& x, const Op&) { return formula(x[0], x[1]); }) {}
Formula::Formula(Value (*formula)(Value, Value, const Op&))
    : arity(2),
      apply([formula](const Values& x, const Op& op) { return formula(x[0], x[1], op); }) {}
Formula::Formula(Value (*formula)(Value, Value, Value, const Op&))
    : arity(3),
      apply([formula](const Values& x, const Op& op) { return formula(x[0], x[1], x[2], op); }) {}

Value ApplyPromoted(const Op& op, Promotion promotion, const Formula& formula) {
  const Arguments operands(op.arguments().begin(), op.arguments().begin() + formula.arity);
  const DType dtype =
      promotion == kFloating ? FloatType(ResultType(operands)) : ResultType(operands);
  const DType math = promotion == kExact ? dtype : OpMath(dtype);
  Values promoted;
  for (const Argument& operand : operands) {
    // A single number keeps the precision of the `OpMath` dtype, so that f16 times 1e5 need not
    // overflow.
    const bool is_lone = !operand.Is<Value>() || operand.value().rank() == 0;
    const Value value = AsTensor(op.module(), operand, is_lone ? math : dtype);
    promoted.push_back(value ? Cast(value, math) : value);
  }
  const Value result = formula.apply(promoted, op);
  return promotion == kExact ? result : Cast(result, dtype);
}

void Pointwise(std::string_view signature, Promotion promotion, const Formula& formula,
               uint32_t traits) {
  Register(
      absl::StrCat(signature, signature.ends_with(')') ? "" : ".default(Tensor self)"),
      [promotion, formula](const Op& op) { return Values{ApplyPromoted(op, promotion, formula)}; },
      traits | kElementwise);
}

}  // namespace frit::aten
