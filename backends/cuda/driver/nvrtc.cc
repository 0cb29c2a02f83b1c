#include "frit/backends/cuda/driver/nvrtc.h"

#include <dlfcn.h>

#include "frit/backends/cuda/driver/installation.h"
#include "frit/ir/error.h"

namespace frit::cuda {
namespace {

constexpr char kStem[] = "libnvrtc.so.";

NvrtcApi FunctionsOf(const SharedLibrary& library) {
  NvrtcApi api;
  FRIT_NVRTC_FUNCTIONS(FRIT_LOAD_FUNCTION)
  // NVRTC opens this by its bare name, and does not look beside itself. If it is elsewhere, NVRTC
  // finds it or says so.
  int major = 0;
  int minor = 0;
  api.nvrtcVersion(&major, &minor);
  dlopen(absl::StrCat(library.folder(), "/libnvrtc-builtins.so.", major, ".", minor).c_str(),
         RTLD_LAZY);
  return api;
}

}  // namespace

NvrtcApi NvrtcApi::Load() { return FunctionsOf(OpenInstalledOfAnyCuda("NVRTC", kStem)); }

void PreloadNvrtc(int major) {
  Guard([&] { FunctionsOf(OpenInstalled("NVRTC", absl::StrCat(kStem, major))); }).IgnoreError();
}

void Check(nvrtcResult result, const char* call) {
  if (result == NVRTC_SUCCESS) return;
  Throw(absl::StatusCode::kInternal,
        absl::StrCat(call, " failed: ", Nvrtc().nvrtcGetErrorString(result)));
}

}  // namespace frit::cuda
