#include "frit/backends/cuda/function.h"

#include <algorithm>
#include <map>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "frit/backends/cuda/driver/arch.h"
#include "frit/backends/cuda/driver/nvrtc.h"
#include "frit/ir/error.h"

namespace frit::cuda {
namespace {

// An image from before version 4 of `.fritx` lacks this, and the PTX after it.
constexpr std::string_view kPtxMark("\0PTX follows\0", 13);

std::string LogOf(nvrtcProgram program) {
  size_t size = 0;
  FRIT_NVRTC_CALL(nvrtcGetProgramLogSize, program, &size);
  std::string log(size, '\0');
  FRIT_NVRTC_CALL(nvrtcGetProgramLog, program, log.data());
  std::erase(log, '\0');
  return log;
}

// With contraction, x * scale - max(x * scale) would not be zero at the maximum.
constexpr const char* kOptions[] = {"--fmad=false", "--minimal", "--std=c++17",
                                    "--disable-warnings", "-Xptxas=-v"};

std::string NameGenerator() {
  int major = 0;
  int minor = 0;
  FRIT_NVRTC_CALL(nvrtcVersion, &major, &minor);
  return absl::StrCat("NVRTC ", major, ".", minor, " ", absl::StrJoin(kOptions, " "), " with PTX");
}

std::string RunNvrtc(const std::string& source, const std::string& arch, bool favours_registers,
                     std::string& log) {
  nvrtcProgram program = nullptr;
  FRIT_NVRTC_CALL(nvrtcCreateProgram, &program, source.c_str(), "kernel.cu", 0, nullptr, nullptr);
  const absl::Cleanup destroy = [&] {
    WarnOnFailure([&] { FRIT_NVRTC_CALL(nvrtcDestroyProgram, &program); });
  };
  const std::string arch_option = "--gpu-architecture=" + arch;
  std::vector<const char*> options(std::begin(kOptions), std::end(kOptions));
  options.push_back(arch_option.c_str());
  if (favours_registers) options.push_back("-Xptxas=--minnctapersm=1");
  const nvrtcResult result =
      Nvrtc().nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  log = LogOf(program);
  Require(result != NVRTC_ERROR_INVALID_OPTION, "NVRTC cannot compile for ", arch, ": ", log);
  if (result == NVRTC_ERROR_COMPILATION) {
    Throw(absl::StatusCode::kInternal, "NVRTC refused a generated kernel:\n" + log);
  }
  Check(result, "nvrtcCompileProgram");
  size_t size = 0;
  FRIT_NVRTC_CALL(nvrtcGetCUBINSize, program, &size);
  std::string image(size, '\0');
  FRIT_NVRTC_CALL(nvrtcGetCUBIN, program, image.data());
  FRIT_NVRTC_CALL(nvrtcGetPTXSize, program, &size);
  std::string ptx(size, '\0');
  FRIT_NVRTC_CALL(nvrtcGetPTX, program, ptx.data());
  return absl::StrCat(image, kPtxMark, ptx);
}

// Null if the image is for another GPU, or from a later toolkit than the driver.
CUmodule TryToLoad(const char* image) {
  CUmodule module = nullptr;
  const CUresult result = Driver().cuModuleLoadData(&module, image);
  for (CUresult refusal :
       {CUDA_ERROR_NO_BINARY_FOR_GPU, CUDA_ERROR_INVALID_IMAGE, CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
        CUDA_ERROR_JIT_COMPILER_NOT_FOUND, CUDA_ERROR_JIT_COMPILATION_DISABLED}) {
    if (result == refusal) return nullptr;
  }
  Check(result, "cuModuleLoadData");
  return module;
}

}  // namespace

Function& Function::For(const KernelLaunch& launch, const std::string& arch) {
  static std::mutex mutex;
  static auto& functions = *new std::map<std::pair<std::string, std::string>, Function>;
  const std::lock_guard lock(mutex);
  const auto [entry, is_new] = functions.try_emplace({arch, launch.source});
  Function& function = entry->second;
  if (is_new) {
    function.name_ = launch.name;
    function.arch_ = arch;
    function.source_ = entry->first.second;
  }
  return function;
}

const std::string& Function::Compile() {
  const std::lock_guard lock(mutex_);
  if (!image_.empty()) return image_;
  image_ = RunNvrtc(std::string(source_), arch_, /*favours_registers=*/false, report_);
  // The assembler sometimes spills a few registers to fit another block on a multiprocessor.
  if (absl::StrContains(report_, "spill stores") &&
      !absl::StrContains(report_, " 0 bytes spill stores")) {
    image_ = RunNvrtc(std::string(source_), arch_, /*favours_registers=*/true, report_);
  }
  return image_;
}

void Function::Compile(hlir::Artifacts& artifacts) {
  const std::string image =
      artifacts.Code(absl::StrCat(arch_, "\n", source_), NameGenerator, [&] { return Compile(); });
  const std::lock_guard lock(mutex_);
  if (image_.empty()) image_ = image;
}

CUfunction Function::Load() {
  std::atomic<CUfunction>& loaded = loaded_[CurrentGpu()];
  if (loaded != nullptr) return loaded;
  Compile();
  const std::lock_guard lock(mutex_);
  if (loaded != nullptr) return loaded;
  CUfunction function = nullptr;
  FRIT_CUDA_CALL(cuModuleGetFunction, &function, LoadModule(), name_.c_str());
  return loaded = function;
}

CUmodule Function::LoadModule() {
  if (CUmodule module = TryToLoad(image_.c_str())) return module;
  const int capability = CapabilityOf(CurrentGpu());
  const size_t mark = image_.rfind(kPtxMark);
  if (mark != std::string::npos && capability >= CapabilityOf(arch_)) {
    if (CUmodule module = TryToLoad(&image_[mark + kPtxMark.size()])) return module;
  }
  const std::string arch = absl::StrCat("sm_", capability);
  try {
    std::string log;
    CUmodule module =
        TryToLoad(RunNvrtc(std::string(source_), arch, /*favours_registers=*/false, log).c_str());
    if (module != nullptr) return module;
    Throw(absl::StatusCode::kFailedPrecondition, "the driver is too old for this NVRTC");
  } catch (const Error& error) {
    throw error.Within(absl::StrCat("the kernels for ", arch_, " do not load on this GPU, an ",
                                    arch, ", and cannot be compiled again"));
  }
}

}  // namespace frit::cuda
