#include "frit/backends/cuda/driver/arch.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "frit/backends/cuda/driver/driver.h"
#include "frit/ir/error.h"

namespace frit::cuda {

std::string ArchOf(const Target& target) {
  if (target.arch.empty()) {
    static const absl::StatusOr<int> capability = Guard([] { return CapabilityOf(0); });
    if (capability.ok()) return absl::StrCat("sm_", *capability);
    Throw(capability.status().code(),
          absl::StrCat(capability.status().message(),
                       "; compiling needs no GPU if it is given an architecture, such as sm_90"));
  }
  std::string arch = target.arch;
  if (arch.ends_with('a') || arch.ends_with('f')) arch.pop_back();
  Require(arch.starts_with("sm_") && arch.size() >= 5 && arch.size() <= 6 &&
              std::all_of(arch.begin() + 3, arch.end(), absl::ascii_isdigit),
          "the cuda target's architecture must be like sm_90, not '", target.arch, "'");
  return arch;
}

int CapabilityOf(const std::string& arch) { return std::stoi(arch.substr(3)); }

int CapabilityOf(const Target& target) {
  if (!target.arch.empty()) return CapabilityOf(ArchOf(target));
  static const int capability = Guard([] { return CapabilityOf(0); }).value_or(90);
  return capability;
}

}  // namespace frit::cuda
