#pragma once

#include <cuda.h>

#include <array>
#include <atomic>
#include <mutex>
#include <string>

#include "frit/backends/cuda/codegen/plan.h"
#include "frit/backends/cuda/driver/driver.h"
#include "frit/hlir/artifacts.h"

namespace frit::cuda {

// One kernel's image: its machine code, and then its PTX, from which the driver can make code for a
// later GPU. It is loaded on a GPU when first asked for there, and then stays loaded.
class Function {
 public:
  // The process has one for each source and architecture.
  static Function& For(const KernelLaunch& launch, const std::string& arch);

  // Runs NVRTC, unless there is an image already.
  const std::string& Compile();
  // Takes the image from there, or else compiles it and puts it there.
  void Compile(hlir::Artifacts& artifacts);
  // What the assembler said of registers and spills.
  const std::string& report() const { return report_; }
  // On the current GPU.
  CUfunction Load();

 private:
  CUmodule LoadModule();

  std::string name_;
  std::string arch_;
  std::string_view source_;
  std::mutex mutex_;
  std::string image_;
  std::string report_;
  std::array<std::atomic<CUfunction>, kMostGpus> loaded_ = {};
};

}  // namespace frit::cuda
