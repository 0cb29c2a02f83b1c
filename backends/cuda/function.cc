#include "frit/backends/cuda/function.h"

#include <algorithm>
#include <map>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "frit/backends/cuda/driver/driver.h"
#include "frit/backends/cuda/driver/nvrtc.h"
#include "frit/ir/error.h"

namespace frit::cuda {
namespace {

std::string ArchOfGpu() {
  return absl::StrCat("sm_", GpuAttribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                      GpuAttribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
}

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
  return absl::StrCat("NVRTC ", major, ".", minor, " ", absl::StrJoin(kOptions, " "));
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
  return image;
}

}  // namespace

std::string ArchOf(const Target& target) {
  if (target.arch.empty()) {
    const absl::StatusOr<std::string> arch = Guard(ArchOfGpu);
    if (arch.ok()) return *arch;
    Throw(arch.status().code(),
          absl::StrCat(arch.status().message(),
                       "; compiling needs no GPU if it is given an architecture, such as sm_90"));
  }
  int number = 0;
  Require(target.arch.starts_with("sm_") && absl::SimpleAtoi(target.arch.substr(3), &number),
          "the cuda target's architecture must be like sm_90, not '", target.arch, "'");
  return target.arch;
}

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
  if (loaded_ != nullptr) return loaded_;
  const std::string& image = Compile();
  const std::lock_guard lock(mutex_);
  if (loaded_ != nullptr) return loaded_;
  CUmodule module = nullptr;
  const CUresult result = CurrentDriver().cuModuleLoadData(&module, image.data());
  if (result == CUDA_ERROR_NO_BINARY_FOR_GPU) {
    Throw(absl::StatusCode::kFailedPrecondition,
          absl::StrCat("the kernels were compiled for ", arch_, ", and the GPU is ", ArchOfGpu()));
  }
  Check(result, "cuModuleLoadData");
  CUfunction function = nullptr;
  FRIT_CUDA_CALL(cuModuleGetFunction, &function, module, name_.c_str());
  return loaded_ = function;
}

}  // namespace frit::cuda
