// Stands in for NVRTC, and for the driver's modules and launches. A cubin or PTX is then a line
// that names its architecture, followed by the source.

#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <span>
#include <utility>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "frit/backends/cuda/driver/arch.h"
#include "frit/backends/cuda/driver/host_driver.h"
#include "frit/backends/cuda/driver/nvrtc.h"
#include "frit/backends/cuda/emulation/host_module.h"
#include "frit/ir/error.h"

namespace frit::cuda::emulation {
namespace {

std::mutex mutex;
// Compiled together, when the first of them is loaded.
std::vector<std::string> waiting;
std::map<std::string, HostKernel> compiled;

struct Program {
  std::string source;
  int capability = 0;

  std::string Image(std::string_view kind) const {
    return absl::StrCat(kind, " ", capability, "\n", source);
  }
};

// A kernel as loaded on one GPU.
struct Loaded {
  const HostKernel* kernel;
  int gpu;
};

std::deque<Loaded> loaded;

Program& ProgramOf(nvrtcProgram program) { return *reinterpret_cast<Program*>(program); }

nvrtcResult GiveImage(const std::string& image, char* to) {
  return std::memcpy(to, image.c_str(), image.size() + 1), NVRTC_SUCCESS;
}

NvrtcApi MakeNvrtc() {
  NvrtcApi api;
  api.nvrtcCreateProgram = [](nvrtcProgram* program, const char* source, auto...) {
    *program = reinterpret_cast<nvrtcProgram>(new Program{source});
    return NVRTC_SUCCESS;
  };
  api.nvrtcVersion = [](int* major, int* minor) { return *major = *minor = 0, NVRTC_SUCCESS; };
  api.nvrtcDestroyProgram = [](nvrtcProgram* program) {
    delete &ProgramOf(*program);
    return NVRTC_SUCCESS;
  };
  api.nvrtcCompileProgram = [](nvrtcProgram program, int count, const char* const* options) {
    for (const char* option : std::span(options, count)) {
      std::string_view text = option;
      if (absl::ConsumePrefix(&text, "--gpu-architecture="))
        ProgramOf(program).capability = CapabilityOf(std::string(text));
    }
    const std::lock_guard lock(mutex);
    waiting.push_back(ProgramOf(program).source);
    return NVRTC_SUCCESS;
  };
  api.nvrtcGetProgramLogSize = [](nvrtcProgram, size_t* size) { return *size = 1, NVRTC_SUCCESS; };
  api.nvrtcGetProgramLog = [](nvrtcProgram, char* log) { return *log = '\0', NVRTC_SUCCESS; };
  api.nvrtcGetCUBINSize = [](nvrtcProgram program, size_t* size) {
    return *size = ProgramOf(program).Image("cubin").size() + 1, NVRTC_SUCCESS;
  };
  api.nvrtcGetCUBIN = [](nvrtcProgram program, char* to) {
    return GiveImage(ProgramOf(program).Image("cubin"), to);
  };
  api.nvrtcGetPTXSize = [](nvrtcProgram program, size_t* size) {
    return *size = ProgramOf(program).Image("ptx").size() + 1, NVRTC_SUCCESS;
  };
  api.nvrtcGetPTX = [](nvrtcProgram program, char* to) {
    return GiveImage(ProgramOf(program).Image("ptx"), to);
  };
  return api;
}

CUresult LoadModule(CUmodule* module, const void* image) {
  const std::vector<std::string> parts =
      absl::StrSplit(static_cast<const char*>(image), absl::MaxSplits(absl::ByAnyChar(" \n"), 2));
  Require(parts[0] == "cubin" || parts[0] == "ptx", "the emulation cannot load real machine code");
  // A cubin runs within its own major version, and PTX on any later GPU.
  const int wanted = std::stoi(parts[1]);
  const int actual = HostCapability(CurrentHostGpu());
  if (actual < wanted || (parts[0] == "cubin" && actual / 10 != wanted / 10))
    return CUDA_ERROR_NO_BINARY_FOR_GPU;
  const std::lock_guard lock(mutex);
  const std::string& source = parts[2];
  if (!compiled.contains(source)) {
    std::erase(waiting, source);
    waiting.push_back(source);
    const std::vector<std::string> sources = std::exchange(waiting, {});
    const std::vector<HostKernel> kernels = CompileForHost(sources);
    for (size_t index = 0; index < sources.size(); ++index)
      compiled.emplace(sources[index], kernels[index]);
  }
  *module =
      reinterpret_cast<CUmodule>(&loaded.emplace_back(&compiled.at(source), CurrentHostGpu()));
  return CUDA_SUCCESS;
}

CUresult LaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                      unsigned threads, unsigned threads_y, unsigned threads_z,
                      unsigned shared_bytes, CUstream stream, void** arguments, void** /*extra*/) {
  if (blocks_y * blocks_z * threads_y * threads_z != 1 || shared_bytes != 0) {
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  if (reinterpret_cast<Loaded*>(function)->gpu != CurrentHostGpu())
    return CUDA_ERROR_INVALID_HANDLE;
  const HostKernel& kernel = *reinterpret_cast<Loaded*>(function)->kernel;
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
