#pragma once

#include <memory>

#include "frit/hlir/backend.h"

namespace frit::backends {

// A group's ops, copied out of their graph and computed by the reference interpreter on the host.
// It reads the group's inputs and writes its outputs. Unlike other kernels, it allocates.
class ReferenceKernel : public runtime::Kernel {
 public:
  explicit ReferenceKernel(const hlir::Group& group);

  void Run(const runtime::Launch& launch) const override;

  // The outputs for the inputs that the launch's first buffers hold. Nothing if the run has failed.
  std::optional<Tensors> Compute(const runtime::Launch& launch) const;
  const Module& module() const { return module_; }

 private:
  Module module_;
};

hlir::BuiltKernel BuildReferenceKernel(const hlir::Group& group);

// Waits for the device.
Tensor CopyToHost(const TensorType& type, const std::byte* buffer, runtime::Stream& stream);

}  // namespace frit::backends
