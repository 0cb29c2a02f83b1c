#include "frit/backends/cuda/driver/nvrtc.h"

#include <cuda.h>

#include "frit/ir/error.h"

namespace frit::cuda {

NvrtcApi NvrtcApi::Load() {
  const SharedLibrary library("NVRTC", absl::StrCat("libnvrtc.so.", CUDA_VERSION / 1000));
  NvrtcApi api;
  FRIT_NVRTC_FUNCTIONS(FRIT_LOAD_FUNCTION)
  return api;
}

void Check(nvrtcResult result, const char* call) {
  if (result == NVRTC_SUCCESS) return;
  Throw(absl::StatusCode::kInternal,
        absl::StrCat(call, " failed: ", Nvrtc().nvrtcGetErrorString(result)));
}

}  // namespace frit::cuda
