// A libcuda.so.1 for cuDNN's engines that compile a kernel and load it while they plan. It finds no
// GPU, and every load succeeds.

namespace {

constexpr int kSuccess = 0;
constexpr int kNoDevice = 100;

int Loaded(void** handle) { return *handle = static_cast<void*>(handle), kSuccess; }

}  // namespace

// The names are the driver's.
// NOLINTBEGIN(readability-identifier-naming)
#define FRIT_ANSWER(name, result) \
  int name() { return result; }

extern "C" {
int cuLibraryLoadData(void** library) { return Loaded(library); }
int cuLibraryGetKernel(void** kernel) { return Loaded(kernel); }
int cuDeviceGetCount(int* count) { return *count = 0, kSuccess; }
int cuGetErrorName(int /*error*/, const char** text) { return *text = "no GPU", kSuccess; }
int cuGetErrorString(int error, const char** text) { return cuGetErrorName(error, text); }
int cuDriverGetVersion(int* version) { return *version = 13000, kSuccess; }
FRIT_ANSWER(cuKernelGetAttribute, kSuccess)
FRIT_ANSWER(cuKernelGetFunction, kNoDevice)
FRIT_ANSWER(cuKernelSetAttribute, kSuccess)
FRIT_ANSWER(cuLibraryUnload, kSuccess)
FRIT_ANSWER(cuCtxGetCurrent, kNoDevice)
FRIT_ANSWER(cuCtxGetLimit, kNoDevice)
FRIT_ANSWER(cuCtxPopCurrent, kNoDevice)
FRIT_ANSWER(cuCtxPushCurrent, kNoDevice)
FRIT_ANSWER(cuDeviceGet, kNoDevice)
FRIT_ANSWER(cuInit, kNoDevice)
FRIT_ANSWER(cuLaunchCooperativeKernel, kNoDevice)
FRIT_ANSWER(cuLaunchKernel, kNoDevice)
FRIT_ANSWER(cuLaunchKernelEx, kNoDevice)
FRIT_ANSWER(cuLibraryLoadFromFile, kNoDevice)
FRIT_ANSWER(cuLinkAddData, kNoDevice)
FRIT_ANSWER(cuLinkComplete, kNoDevice)
FRIT_ANSWER(cuLinkCreate, kNoDevice)
FRIT_ANSWER(cuLinkDestroy, kNoDevice)
FRIT_ANSWER(cuOccupancyMaxPotentialClusterSize, kNoDevice)
FRIT_ANSWER(cuStreamGetCtx, kNoDevice)
}
// NOLINTEND(readability-identifier-naming)
