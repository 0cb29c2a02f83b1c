// Stands in for NVRTC, whose image is then the source itself, and for the driver's modules and
// launches.

#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "frit/backends/cuda/driver/host_driver.h"
#include "frit/backends/cuda/driver/nvrtc.h"
#include "frit/backends/cuda/emulation/host_module.h"

namespace frit::cuda::emulation {
namespace {

std::mutex mutex;
// Compiled together, when the first of them is loaded.
std::vector<std::string> waiting;
std::map<std::string, HostKernel> compiled;

std::string& SourceOf(nvrtcProgram program) { return *reinterpret_cast<std::string*>(program); }

NvrtcApi MakeNvrtc() {
  NvrtcApi api;
  api.nvrtcCreateProgram = [](nvrtcProgram* program, const char* source, auto...) {
    *program = reinterpret_cast<nvrtcProgram>(new std::string(source));
    return NVRTC_SUCCESS;
  };
  api.nvrtcVersion = [](int* major, int* minor) { return *major = *minor = 0, NVRTC_SUCCESS; };
  api.nvrtcDestroyProgram = [](nvrtcProgram* program) {
    delete &SourceOf(*program);
    return NVRTC_SUCCESS;
  };
  api.nvrtcCompileProgram = [](nvrtcProgram program, auto...) {
    const std::lock_guard lock(mutex);
    waiting.push_back(SourceOf(program));
    return NVRTC_SUCCESS;
  };
  api.nvrtcGetProgramLogSize = [](nvrtcProgram, size_t* size) { return *size = 1, NVRTC_SUCCESS; };
  api.nvrtcGetProgramLog = [](nvrtcProgram, char* log) { return *log = '\0', NVRTC_SUCCESS; };
  api.nvrtcGetCUBINSize = [](nvrtcProgram program, size_t* size) {
    return *size = SourceOf(program).size() + 1, NVRTC_SUCCESS;
  };
  api.nvrtcGetCUBIN = [](nvrtcProgram program, char* image) {
    return std::memcpy(image, SourceOf(program).c_str(), SourceOf(program).size() + 1),
           NVRTC_SUCCESS;
  };
  return api;
}

CUresult LoadModule(CUmodule* module, const void* image) {
  const std::lock_guard lock(mutex);
  const std::string source = static_cast<const char*>(image);
  if (!compiled.contains(source)) {
    std::erase(waiting, source);
    waiting.push_back(source);
    const std::vector<std::string> sources = std::exchange(waiting, {});
    const std::vector<HostKernel> kernels = CompileForHost(sources);
    for (size_t index = 0; index < sources.size(); ++index)
      compiled.emplace(sources[index], kernels[index]);
  }
  *module = reinterpret_cast<CUmodule>(&compiled.at(source));
  return CUDA_SUCCESS;
}

CUresult LaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                      unsigned threads, unsigned threads_y, unsigned threads_z,
                      unsigned shared_bytes, CUstream stream, void** arguments, void** /*extra*/) {
  if (blocks_y * blocks_z * threads_y * threads_z != 1 || shared_bytes != 0) {
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  const HostKernel& kernel = *reinterpret_cast<HostKernel*>(function);
  std::vector<uint64_t> values(kernel.argument_sizes.size());
  for (size_t index = 0; index < values.size(); ++index) {
    std::memcpy(&values[index], arguments[index], kernel.argument_sizes[index]);
  }
  return EnqueueOnHost(stream, [=, entry = kernel.entry]() mutable {
    std::vector<void*> addresses;
    addresses.reserve(values.size());
    for (uint64_t& value : values) addresses.push_back(&value);
    RunGrid(entry, addresses.data(), blocks, threads);
  });
}

const bool kReplaced = [] {
  static const NvrtcApi nvrtc = MakeNvrtc();
  Library<NvrtcApi>::Replace(&nvrtc);
  HostDriver().cuModuleLoadData = LoadModule;
  HostDriver().cuModuleGetFunction = [](CUfunction* function, CUmodule module, const char*) {
    return *function = reinterpret_cast<CUfunction>(module), CUDA_SUCCESS;
  };
  HostDriver().cuLaunchKernel = LaunchKernel;
  return true;
}();

}  // namespace
}  // namespace frit::cuda::emulation
