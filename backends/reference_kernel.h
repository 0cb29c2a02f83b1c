#pragma once

#include <optional>

#include "frit/hlir/backend.h"
#include "frit/ir/reference/evaluate.h"

namespace frit::backends {

// A group's ops, copied out of their graph and computed by the reference interpreter on the host.
// It reads the group's inputs and writes its outputs. Unlike other kernels, it allocates.
class ReferenceKernel : public runtime::Kernel {
 public:
  explicit ReferenceKernel(const hlir::Group& group);

  void Run(const runtime::Launch& launch) const override;

  struct Arguments {
    Tensors inputs;
    EvaluationState state;
  };
  // Copies of the launch's first buffers and its random counter. Nothing if the run has failed.
  std::optional<Arguments> ArgumentsOf(const runtime::Launch& launch) const;
  const Module& module() const { return module_; }

 private:
  Module module_;
};

hlir::BuiltKernel BuildReferenceKernel(const hlir::Group& group);

// Waits for the device.
Tensor CopyToHost(const TensorType& type, const std::byte* buffer, runtime::Stream& stream);

}  // namespace frit::backends
