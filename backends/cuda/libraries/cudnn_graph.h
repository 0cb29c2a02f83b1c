#pragma once

#include <optional>

#include "frit/backends/cuda/libraries/cudnn_descriptor.h"
#include "frit/backends/cuda/libraries/library_kernel.h"
#include "frit/ir/strided/view.h"

namespace frit::cuda {

// Ops for cuDNN to run as one call. Building one needs the library, and planning it the GPU.
class CudnnGraph {
 public:
  struct Node {
    Descriptor tensor;
    Shape shape;
  };

  // What an engine must meet, besides giving the same bits on every run.
  struct Demands {
    int64_t workspace_bytes = 0;
    // Tensor cores round f32 factors to TF32.
    bool allows_tensor_cores = true;
    // Whether to see that NaN operands give NaN, which not every engine's ReLU does.
    bool checks_nan = false;
  };

  // A view of one of the kernel's buffers. The last to be added is the result.
  Node Buffer(int buffer, DType dtype, const View& view);
  // Never in memory.
  Node Virtual(const Shape& shape, DType dtype = DType::kF32, bool channels_last = false);
  Node Number(float value);

  void Add(Descriptor operation) { operations_.push_back(operation.Finalize()); }
  static Descriptor Function(cudnnPointwiseMode_t mode, DType computed_in = DType::kF32);
  Node Pointwise(Descriptor function, const std::vector<Node>& operands, Node result);
  Node Reduce(cudnnReduceTensorOp_t combine, const Node& x, Node result);
  Node Matmul(const Node& x, const Node& y, Node result);

  // Equal graphs share one plan, which is made once in a process.
  Enqueue Plan(const Demands& demands) const;

 private:
  // Where a tensor is in a run: in a buffer, or else a number on the host.
  struct Binding {
    int64_t id;
    int buffer = -1;
    int64_t offset_bytes = 0;
    int64_t end_bytes = 0;
    DType dtype = DType::kF32;
    float number = 0;
  };

  Descriptor Tensor(DType dtype, const View& view);
  static Enqueue Bound(Descriptor plan, std::vector<Binding> bindings);
  std::optional<Descriptor> TryEngine(const Descriptor& config, const Demands& demands,
                                      cudnnHandle_t handle) const;
  bool KeepsNan(const Descriptor& plan, int64_t workspace_bytes) const;

  int64_t last_id_ = 0;
  std::vector<Binding> bindings_;
  std::vector<Descriptor> operations_;
};

// A dense image of this NCHW shape.
View ImageView(const Shape& shape, bool channels_last);

}  // namespace frit::cuda
