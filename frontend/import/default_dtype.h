#pragma once

#include <string_view>

#include "frit/ir/core/module.h"

// Composites assume that PyTorch's default dtype is f32. This handles the other defaults.
namespace frit::aten {

// Creates what the op means after torch.set_default_dtype(`default_dtype`).
Op& CreateWithDefaultDType(Module& module, std::string_view op_name, NamedArguments arguments,
                           DType default_dtype);

}  // namespace frit::aten
