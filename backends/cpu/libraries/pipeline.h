#pragma once

#include <string>
#include <vector>

#include "frit/hlir/backend.h"

// What the CPU's matmul and convolution libraries ask of its backend.
namespace frit::cpu {

std::vector<std::string> LibraryPassesAt(hlir::PipelinePoint point, bool inference);
bool LibraryKeepsWhole(const Op& composite);
bool LibraryGainsFromBf16(const Op& product);

}  // namespace frit::cpu
