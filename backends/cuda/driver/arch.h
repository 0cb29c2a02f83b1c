#pragma once

#include <string>

#include "frit/ir/target.h"

namespace frit::cuda {

// Such as "sm_90": the target's, or else that of the first visible GPU. Throws if there is neither.
// No kernel uses a feature that only sm_90a or the like has, so such a suffix is dropped.
std::string ArchOf(const Target& target);

// 90 for "sm_90".
int CapabilityOf(const std::string& arch);

// With neither an architecture nor a GPU, as when a program is only optimised, it is an H100's.
int CapabilityOf(const Target& target);

// The libraries need that for bf16 and for fused calls.
inline bool IsAmpereOrLater(const Target& target) { return CapabilityOf(target) >= 80; }

}  // namespace frit::cuda
