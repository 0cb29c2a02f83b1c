#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "frit/ir/core/module.h"

// The protobuf form with the elements of tensors kept elsewhere, under numbers. Errors are thrown.
namespace frit {

std::string SerializeWithoutData(const Module& module,
                                 absl::FunctionRef<int64_t(const Tensor&)> number_of);

std::unique_ptr<Module> DeserializeWithData(
    std::string_view bytes, absl::FunctionRef<Tensor(int64_t, const TensorType&)> find);

}  // namespace frit
