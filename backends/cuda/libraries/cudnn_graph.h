#pragma once

#include <optional>
#include <vector>

#include "frit/backends/cuda/libraries/cudnn_plan.h"
#include "frit/backends/cuda/libraries/library_kernel.h"
#include "frit/ir/strided/view.h"

namespace frit::cuda {

// Ops for cuDNN to run as one call. Building one needs the library, and planning it the GPU.
class CudnnGraph {
 public:
  struct Node {
    Descriptor tensor;
    View view;

    const Shape& shape() const { return view.shape; }
  };
  // How many of a product's rows, columns and terms count, for each element of the batch.
  struct Extents {
    std::optional<Node> rows;
    std::optional<Node> columns;
    std::optional<Node> depth;
  };

  // A view of one of the kernel's buffers. The last to be added is the result.
  Node Buffer(int buffer, DType dtype, const View& view);
  // Dense, in the workspace. If it has a `word`, each run first fills it with that.
  Node Scratch(const Shape& shape, DType dtype, std::optional<int32_t> word = std::nullopt);
  // Never in memory.
  Node Virtual(const View& view, DType dtype = DType::kF32);
  Node Virtual(const Shape& shape, DType dtype = DType::kF32) {
    return Virtual(DenseView(shape), dtype);
  }
  Node Number(float value);

  void Add(Descriptor operation) { operations_.push_back(operation.Finalize()); }
  static Descriptor Function(cudnnPointwiseMode_t mode, DType computed_in = DType::kF32);
  Node Pointwise(Descriptor function, const std::vector<Node>& operands, Node result);
  Node Reduce(cudnnReduceTensorOp_t combine, const Node& x, Node result);
  Node Matmul(const Node& x, const Node& y, Node result, const Extents& extents = {});
  // The same elements with the last two axes swapped.
  Node Transpose(const Node& x, DType dtype);
  // Ones and zeros.
  Node Bernoulli(double share_of_ones, const Node& seed, const Node& offset, Node result);

  // `demands.workspace_bytes` is shared by the scratch tensors and the engine.
  Enqueue Plan(CudnnDemands demands) const;

 private:
  // Where a tensor is in a run: in a buffer, in the workspace, or else a number on the host.
  struct Binding {
    static constexpr int kNumber = -1;
    static constexpr int kWorkspace = -2;

    int64_t id;
    int buffer = kNumber;
    int64_t offset_bytes = 0;
    int64_t end_bytes = 0;
    DType dtype = DType::kF32;
    float number = 0;
    std::optional<int32_t> word;
  };

  Descriptor Tensor(DType dtype, const View& view);
  Enqueue Bound(CudnnPlan& plan) const;
  bool KeepsNan(CudnnPlan& plan, int64_t workspace_bytes) const;

  int64_t last_id_ = 0;
  int64_t scratch_bytes_ = 0;
  std::vector<Binding> bindings_;
  std::vector<Descriptor> operations_;
};

// A dense image of this NCHW shape.
View ImageView(const Shape& shape, bool channels_last);

}  // namespace frit::cuda
