// Ops that make a tensor or convert one. Uninitialised memory is zeros.

#include <algorithm>
#include <cmath>
#include <optional>

#include "frit/frontend/ops/numbers.h"
#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

template <int kValue>
Value Filled(const Op& op) {
  const auto [dtype, shape] = RequestedType(op);
  return Fill(op.module(), shape, kValue, dtype);
}

Value Full(const Op& op) {
  const auto [dtype, shape] = RequestedType(op, ResultType({op["fill_value"]}));
  return FillWithin(op, "fill_value", dtype, shape);
}

Value ScalarTensor(const Op& op) { return FillWithin(op, "s", RequestedType(op).dtype, {}); }

// The second argument, with the type of `self`.
Value Overwrite(const Op& op) {
  const auto& [dtype, shape] = op["self"].value().symbolic_type();
  const Argument& source = op.arguments()[1];
  if (Optional(op, "value").Is<Scalar>()) return FillWithin(op, "value", dtype, shape);
  if (source.Is<Scalar>()) return FillWith(op.module(), source, dtype, shape);
  return BroadcastTo(Cast(source.value(), dtype), shape);
}

// The bound as a size, unless it has a fraction or is huge.
std::optional<Size> WholeNumber(const Argument& bound, int64_t otherwise) {
  if (bound.is_none()) return otherwise;
  if (bound.is_symbolic()) return bound.size();
  const double number = bound.real();
  if (number != std::trunc(number) || std::abs(number) > kMaxElements) return std::nullopt;
  return bound.integer();
}

// Null unless a bound is symbolic, and all are whole.
Value SymbolicSteps(const Op& op) {
  const Arguments bounds = {Optional(op, "start"), op["end"], Optional(op, "step")};
  if (std::ranges::none_of(bounds, &Argument::is_symbolic)) return {};
  const std::optional<Size> start = WholeNumber(bounds[0], 0);
  const std::optional<Size> end = WholeNumber(bounds[1], 0);
  const std::optional<Size> step = WholeNumber(bounds[2], 1);
  if (!start || !end || !step || *step == 0) return {};
  const Size sign = *step > 0 ? 1 : -1;
  const Size extent = (*end - *start) * sign;
  Require(extent >= 0, "cannot go from ", *start, " to ", *end, " in steps of ", *step);
  return Cast(Steps(op.module(), CeilDiv(extent, *step * sign), *start, *step),
              DTypeOr(op, IsFloat(ResultType(bounds)) ? DType::kF32 : DType::kI64));
}

Value EvenlySpaced(const Op& op) {
  if (const Value steps = SymbolicSteps(op)) return steps;
  Scalar start = Optional(op, "start").is_none() ? Scalar(0) : op["start"].scalar();
  Scalar step = Optional(op, "step").is_none() ? Scalar(1) : op["step"].scalar();
  Scalar end = op["end"].scalar();
  // For the other integer dtypes PyTorch counts the elements before it truncates.
  if (DTypeOr(op, DType::kF32) == DType::kI64) {
    for (Scalar* bound : {&start, &step, &end}) *bound = bound->AsInt();
  }
  const bool has_floats = start.is_float() || step.is_float() || end.is_float();
  const DType dtype = DTypeOr(op, has_floats ? DType::kF32 : DType::kI64);
  const double extent =
      has_floats ? end.AsDouble() - start.AsDouble()
                 : static_cast<double>(static_cast<__int128>(end.AsInt()) - start.AsInt());
  const double count = std::ceil(extent / step.AsDouble());
  Require(extent / step.AsDouble() >= 0 && count <= kMaxElements, "cannot go from ",
          start.AsDouble(), " to ", end.AsDouble(), " in steps of ", step.AsDouble());
  const auto size = static_cast<int64_t>(count);
  if (!IsFloat(dtype) || (!start.is_float() && !step.is_float())) {
    return Cast(Steps(op.module(), size, start.AsInt(), step.AsInt()), dtype);
  }
  return Cast(Scaled(Cast(Arange(op.module(), size), DType::kF64), step) + start, dtype);
}

// Counts from the nearer end, so that both ends are exact.
Value Linspace(const Op& op) {
  const DType dtype = DTypeOr(op, DType::kF32);
  const Size count = op["steps"].size();
  const Value start = Cast(ElementWithin(op, "start", dtype), DType::kF64);
  const Value end = Cast(ElementWithin(op, "end", dtype), DType::kF64);
  if (KnownAtMost(count, 1)) return BroadcastTo(AsTensor(op.module(), op["start"], dtype), {count});
  const Value step = (end - start) / Max(count - 1, 1);
  const Value i = Cast(Arange(op.module(), count), DType::kF64);
  return Cast(Select(Less(i, Max(count / 2, 1)), start + i * step, end - (count - 1 - i) * step),
              dtype);
}

Value Logspace(const Op& op) {
  const DType dtype = DTypeOr(op, DType::kF32);
  // PyTorch converts both ends to the result's dtype, unless there is only one step.
  const bool moves_ends = (!IsFloat(dtype) || IsHalf(dtype)) && op["steps"].size() > 1;
  const auto end = [&](std::string_view name) {
    return moves_ends ? Argument(ElementWithin(op, name, dtype)) : op[name];
  };
  const Value exponents = Call(op.module(), "aten.linspace.default",
                               {end("start"), end("end"), op["steps"], DType::kF64});
  return Cast(Pow(op["base"].real(), exponents), dtype);
}

Value Eye(const Op& op) {
  const Value rows = Arange(op.module(), op["n"].size());
  const Value columns = Optional(op, "m").is_none() ? rows : Arange(op.module(), op["m"].size());
  return Cast(Equal(Unsqueeze(rows, 1), columns), DTypeOr(op, DType::kF32));
}

Value Convert(const Op& op) {
  const Value x = op["self"].value();
  const Value like = Optional(op, "other").value();
  return Cast(x, DTypeOr(op, (like ? like : x).dtype()));
}

const bool kRegistered = [] {
  Define("zeros.default(int[] size, " FRIT_TENSOR_OPTIONS ")", Filled<0>);
  Define("ones.default(int[] size, " FRIT_TENSOR_OPTIONS ")", Filled<1>);
  Define("full.default(int[] size, Scalar fill_value, " FRIT_TENSOR_OPTIONS ")", Full);
  Define("empty.memory_format(int[] size, " FRIT_TENSOR_OPTIONS ", Any memory_format=None)",
         Filled<0>);
  Define("empty_strided.default(int[] size, int[] stride, " FRIT_TENSOR_OPTIONS ")", Filled<0>);
  Define("empty_permuted.default(int[] size, int[] physical_layout, " FRIT_TENSOR_OPTIONS ")",
         Filled<0>);
  Define("zeros_like.default|empty_like.default(Tensor self, " FRIT_TENSOR_OPTIONS
         ", Any memory_format=None)",
         Filled<0>);
  Define("ones_like.default(Tensor self, " FRIT_TENSOR_OPTIONS ", Any memory_format=None)",
         Filled<1>);
  Define("full_like.default(Tensor self, Scalar fill_value, " FRIT_TENSOR_OPTIONS
         ", Any memory_format=None)",
         Full);
  Define("new_zeros.default|new_empty.default(Tensor self, int[] size, " FRIT_TENSOR_OPTIONS ")",
         Filled<0>);
  Define("new_empty_strided.default(Tensor self, int[] size, int[] stride, " FRIT_TENSOR_OPTIONS
         ")",
         Filled<0>);
  Define("new_ones.default(Tensor self, int[] size, " FRIT_TENSOR_OPTIONS ")", Filled<1>);
  Define("new_full.default(Tensor self, int[] size, Scalar fill_value, " FRIT_TENSOR_OPTIONS ")",
         Full);
  // The `prims` name is what run_decompositions() produces.
  Define("scalar_tensor.default|prims.scalar_tensor.default(Scalar s, " FRIT_TENSOR_OPTIONS ")",
         ScalarTensor);
  Define(
      "prims.convert_element_type.default(Tensor a, DType dtype)",
      [](const Op& op) { return Cast(op["a"].value(), op["dtype"].dtype()); }, kElementwise);
  Define("zero.default(Tensor self)", Filled<0>);
  Define("fill.Scalar|fill.Tensor(Tensor self, Operand value)", Overwrite);
  Define("copy.default(Tensor self, Operand src, bool non_blocking=False)", Overwrite);
  Define("arange.default(Scalar end, " FRIT_TENSOR_OPTIONS ")", EvenlySpaced);
  Define("arange.start(Scalar start, Scalar end, " FRIT_TENSOR_OPTIONS ")", EvenlySpaced);
  Define("arange.start_step(Scalar start, Scalar end, Scalar step=1, " FRIT_TENSOR_OPTIONS ")",
         EvenlySpaced);
  Define(
      "linspace.default|linspace.Tensor_Tensor|linspace.Tensor_Scalar|linspace.Scalar_Tensor("
      "Operand start, Operand end, int steps, " FRIT_TENSOR_OPTIONS ")",
      Linspace);
  Define(
      "logspace.default|logspace.Tensor_Tensor|logspace.Tensor_Scalar|logspace.Scalar_Tensor("
      "Operand start, Operand end, int steps, float base=10.0, " FRIT_TENSOR_OPTIONS ")",
      Logspace);
  Define("eye.default(int n, " FRIT_TENSOR_OPTIONS ")", Eye);
  Define("eye.m(int n, int m, " FRIT_TENSOR_OPTIONS ")", Eye);

  for (std::string_view start :
       {"to.dtype(Tensor self, DType dtype", "to.device(Tensor self, Any device, DType dtype",
        "to.dtype_layout(Tensor self, " FRIT_TENSOR_OPTIONS}) {
    Define(
        absl::StrCat(start, ", bool non_blocking=False, bool copy=False, Any memory_format=None)"),
        Convert, kElementwise);
  }
  Define("_to_copy.default(Tensor self, " FRIT_TENSOR_OPTIONS
         ", bool non_blocking=False, Any memory_format=None)",
         Convert, kElementwise);
  Define(
      "to.other(Tensor self, Tensor other, bool non_blocking=False, bool copy=False, Any "
      "memory_format=None)",
      Convert);
  Define("type_as.default(Tensor self, Tensor other)", Convert);
  return true;
}();

}  // namespace
}  // namespace frit::aten
