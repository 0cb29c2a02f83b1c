#pragma once

#include <cuda.h>

#include <atomic>
#include <mutex>
#include <string>

#include "frit/backends/cuda/codegen/plan.h"
#include "frit/hlir/artifacts.h"
#include "frit/ir/target.h"

namespace frit::cuda {

// Such as "sm_90": the target's, or else that of this machine's GPU. Throws if there is neither.
std::string ArchOf(const Target& target);

// One kernel's machine code. It is loaded when first asked for, and then stays loaded.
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
  CUfunction Load();

 private:
  std::string name_;
  std::string arch_;
  std::string_view source_;
  std::mutex mutex_;
  std::string image_;
  std::string report_;
  std::atomic<CUfunction> loaded_ = nullptr;
};

}  // namespace frit::cuda
