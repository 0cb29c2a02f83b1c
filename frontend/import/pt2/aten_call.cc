#include "frit/frontend/import/pt2/aten_call.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/strip.h"
#include "frit/frontend/import/default_dtype.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::pt2 {

void AtenCall::Add(std::string parameter, Argument argument) {
  arguments_.emplace_back(std::move(parameter), std::move(argument));
}

void AtenCall::Add(std::string parameter, const Number& number) {
  const bool is_symbolic_float = number.hint().is_float() && !number.is_static();
  if (is_symbolic_float) floats_.emplace_back(arguments_.size(), number);
  Add(std::move(parameter), is_symbolic_float ? Argument(number.hint()) : number.AsArgument());
}

Op& AtenCall::Create(Module& module, DType default_dtype) && {
  if (!floats_.empty() && !TakeFloatsAsTensors(module, default_dtype)) {
    for (const auto& [position, number] : floats_) number.Pin();
  }
  return aten::CreateWithDefaultDType(module, op_name_, std::move(arguments_), default_dtype);
}

bool AtenCall::TakeFloatsAsTensors(Module& module, DType default_dtype) {
  if (op_name_ == "aten.scalar_tensor.default" || op_name_ == "aten.full.default") {
    DType dtype = default_dtype;
    Sizes shape;
    for (const auto& [name, argument] : arguments_) {
      if (name == "dtype" && !argument.is_none()) dtype = argument.dtype();
      if (name == "size") shape = argument.sizes();
    }
    // PyTorch checks that the number is in the range of a narrower dtype.
    if (dtype != DType::kF32 && dtype != DType::kF64) return false;
    const Value element = Cast(floats_[0].second.AsValue(module), dtype);
    op_name_ = "aten.clone.default";
    arguments_ = {{"self", BroadcastTo(element, shape)}};
    return true;
  }

  std::string name = op_name_;
  if (name.ends_with(".Scalar")) name = absl::StrCat(absl::StripSuffix(name, "Scalar"), "Tensor");
  const OpDef* def = FindOp(name);
  if (def == nullptr) return false;
  // A number takes the dtype of the float tensors beside it.
  std::optional<DType> widest;
  for (const auto& [parameter, argument] : arguments_) {
    if (def->schema.Find(parameter) < 0) return false;
    if (!argument.Is<Value>() || !IsFloat(argument.value().dtype())) continue;
    // Beside halves it keeps more digits than a tensor would.
    if (IsHalf(argument.value().dtype())) return false;
    if (widest != DType::kF64) widest = argument.value().dtype();
  }
  if (!widest && IsHalf(default_dtype)) return false;
  for (const auto& [position, number] : floats_) {
    const int index = def->schema.Find(arguments_[position].first);
    const std::string& type = def->schema.parameters()[index].type;
    if (type != "Operand" && type != "Tensor") return false;
  }
  for (const auto& [position, number] : floats_) {
    arguments_[position].second = Cast(number.AsValue(module), widest.value_or(default_dtype));
  }
  op_name_ = std::move(name);
  return true;
}

}  // namespace frit::pt2
