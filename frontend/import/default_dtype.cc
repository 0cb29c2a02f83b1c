#include "frit/frontend/import/default_dtype.h"

#include <algorithm>

#include "frit/frontend/ops/define.h"

namespace frit::aten {
namespace {

bool IsFloatNumber(const Argument& argument) {
  return argument.Is<Scalar>() && argument.scalar().is_float();
}

// Whether an argument is a float tensor or a dtype. If so, the default dtype plays no part.
bool HasFloatTensorOrDType(const NamedArguments& arguments) {
  const auto is_float = [](Value value) { return value && IsFloat(value.dtype()); };
  return std::ranges::any_of(arguments, [&](const auto& named) {
    const Argument& argument = named.second;
    if (argument.Is<Values>()) return std::ranges::any_of(argument.values(), is_float);
    return argument.Is<DType>() || (argument.Is<Value>() && is_float(argument.value()));
  });
}

// Whether this op on integers compares them with a float number, which PyTorch does in its default
// dtype.
bool ComparesInDefaultDType(std::string_view op_name, const NamedArguments& arguments) {
  const std::string name = CanonicalOpName(op_name);
  const auto is = [&](std::string_view symbol) {
    return name.starts_with(absl::StrCat("aten.", symbol, "."));
  };
  if (is("isclose")) return true;
  constexpr std::string_view kComparisons[] = {"eq", "ne",   "lt",        "le",          "gt",
                                               "ge", "isin", "bucketize", "searchsorted"};
  return std::ranges::any_of(kComparisons, is) &&
         std::ranges::any_of(arguments, IsFloatNumber, &NamedArguments::value_type::second);
}

}  // namespace

Op& CreateWithDefaultDType(Module& module, std::string_view op_name, NamedArguments arguments,
                           DType default_dtype) {
  if (default_dtype == DType::kF32 || HasFloatTensorOrDType(arguments)) {
    return module.CreateByName(op_name, std::move(arguments));
  }
  Op& usual = module.CreateByName(op_name, arguments);
  const bool makes_floats = !usual.results().empty() && usual.result().dtype() == DType::kF32;
  if (!makes_floats && !ComparesInDefaultDType(op_name, arguments)) return usual;

  const OpDef& def = usual.def();
  Arguments bound = usual.arguments();
  usual.Erase();
  if (const int dtype = def.schema.Find("dtype"); dtype >= 0) {
    bound[dtype] = default_dtype;
    return module.Create(def, std::move(bound));
  }
  // Casts every tensor. A number that comes before any tensor becomes a tensor too.
  bool has_tensor = false;
  for (size_t index = 0; index < bound.size(); ++index) {
    const Schema::Parameter& parameter = def.schema.parameters()[index];
    if (parameter.name == "condition" || parameter.name == "sorter") continue;
    if (bound[index].Is<Value>() || (parameter.type == "Operand" && !has_tensor)) {
      bound[index] = AsTensor(module, bound[index], default_dtype);
      has_tensor = true;
    }
  }
  return module.Create(def, std::move(bound));
}

}  // namespace frit::aten
