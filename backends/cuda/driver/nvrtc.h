#pragma once

#include <nvrtc.h>

#include "frit/backends/cuda/driver/library.h"

#define FRIT_NVRTC_FUNCTIONS(X) \
  X(nvrtcCompileProgram)        \
  X(nvrtcCreateProgram)         \
  X(nvrtcDestroyProgram)        \
  X(nvrtcGetCUBIN)              \
  X(nvrtcGetCUBINSize)          \
  X(nvrtcGetErrorString)        \
  X(nvrtcGetPTX)                \
  X(nvrtcGetPTXSize)            \
  X(nvrtcGetProgramLog)         \
  X(nvrtcGetProgramLogSize)     \
  X(nvrtcVersion)

// Throws if the call fails.
#define FRIT_NVRTC_CALL(name, ...) \
  ::frit::cuda::Check(::frit::cuda::Nvrtc().name(__VA_ARGS__), #name)

namespace frit::cuda {

// Tests substitute one through `Library<NvrtcApi>::Replace`.
struct NvrtcApi {
  FRIT_NVRTC_FUNCTIONS(FRIT_DECLARE_FUNCTION)
  static NvrtcApi Load();
};

// It needs neither a driver nor a GPU.
inline const NvrtcApi& Nvrtc() { return Library<NvrtcApi>::Get(); }

// Lets another library, which opens this major version of NVRTC by its bare name, find pip's.
void PreloadNvrtc(int major);

void Check(nvrtcResult result, const char* call);

}  // namespace frit::cuda
