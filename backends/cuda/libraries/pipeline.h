#pragma once

#include <string>
#include <vector>

#include "frit/hlir/backend.h"

// What cuBLASLt and cuDNN ask of the CUDA backend.
namespace frit::cuda {

std::vector<std::string> LibraryPassesAt(hlir::PipelinePoint point, bool inference);
bool LibraryKeepsWhole(const Op& composite);

}  // namespace frit::cuda
