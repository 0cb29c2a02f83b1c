#include "frit/backends/cuda/libraries/cudnn_graph.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "frit/backends/cuda/driver/device.h"
#include "frit/ir/error.h"
#include "frit/ir/tensor/elements.h"

namespace frit::cuda {

using Node = CudnnGraph::Node;

View ImageView(const Shape& shape, bool channels_last) {
  if (!channels_last) return DenseView(shape);
  return Transposed(DenseView(Permute(shape, {0, 2, 3, 1})), {0, 3, 1, 2});
}

Descriptor CudnnGraph::Tensor(DType dtype, const View& view) {
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .Set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, CudnnType(dtype))
      .Set(CUDNN_ATTR_TENSOR_DIMENSIONS, view.shape)
      .Set(CUDNN_ATTR_TENSOR_STRIDES, view.strides)
      .Set(CUDNN_ATTR_TENSOR_UNIQUE_ID, Ints{++last_id_})
      .Set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Ints{kBufferAlignment});
}

Node CudnnGraph::Buffer(int buffer, DType dtype, const View& view) {
  Node node{Tensor(dtype, view).Finalize(), view};
  int64_t end = view.offset + 1;
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    end += (view.shape[axis] - 1) * view.strides[axis];
  }
  bindings_.push_back(
      {last_id_, buffer, view.offset * ByteWidth(dtype), end * ByteWidth(dtype), dtype});
  return node;
}

Node CudnnGraph::Scratch(const Shape& shape, DType dtype, std::optional<int32_t> word) {
  Node node{Tensor(dtype, DenseView(shape)).Finalize(), DenseView(shape)};
  const int64_t end = scratch_bytes_ + NumElements(shape) * ByteWidth(dtype);
  bindings_.push_back({last_id_, Binding::kWorkspace, scratch_bytes_, end, dtype, 0, word});
  scratch_bytes_ = RoundUp(end, kWorkspaceAlignment);
  return node;
}

Node CudnnGraph::Virtual(const View& view, DType dtype) {
  return {
      Tensor(dtype, view).Set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, true).Finalize(),
      view};
}

Node CudnnGraph::Number(float value) {
  const Shape shape = {1, 1, 1, 1};
  Node node{Tensor(DType::kF32, DenseView(shape))
                .Set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, true)
                .Finalize(),
            DenseView(shape)};
  bindings_.push_back({.id = last_id_, .number = value});
  return node;
}

Descriptor CudnnGraph::Function(cudnnPointwiseMode_t mode, DType computed_in) {
  return Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
      .Set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
      .Set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CudnnType(computed_in));
}

Node CudnnGraph::Pointwise(Descriptor function, const std::vector<Node>& operands, Node result) {
  constexpr Descriptor::Name kNames[] = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                                         CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                         CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.Set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function.Finalize());
  for (size_t index = 0; index < operands.size(); ++index) {
    operation.Set(kNames[index], operands[index].tensor);
  }
  Add(operation.Set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result.tensor));
  return result;
}

Node CudnnGraph::Reduce(cudnnReduceTensorOp_t combine, const Node& x, Node result) {
  Add(Descriptor(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
          .Set(CUDNN_ATTR_OPERATION_REDUCTION_DESC,
               Descriptor(CUDNN_BACKEND_REDUCTION_DESCRIPTOR)
                   .Set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                   .Set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, combine)
                   .Finalize())
          .Set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.tensor)
          .Set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result.tensor));
  return result;
}

Node CudnnGraph::Matmul(const Node& x, const Node& y, Node result, const Extents& extents) {
  Descriptor operation(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
  operation
      .Set(CUDNN_ATTR_OPERATION_MATMUL_DESC,
           Descriptor(CUDNN_BACKEND_MATMUL_DESCRIPTOR)
               .Set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
               .Finalize())
      .Set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, x.tensor)
      .Set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, y.tensor)
      .Set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, result.tensor);
  if (extents.rows)
    operation.Set(CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC, extents.rows->tensor);
  if (extents.columns)
    operation.Set(CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC, extents.columns->tensor);
  if (extents.depth)
    operation.Set(CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC, extents.depth->tensor);
  Add(operation);
  return result;
}

Node CudnnGraph::Transpose(const Node& x, DType dtype) {
  Node result = Virtual(Transposed(x.view, {0, 1, 3, 2}), dtype);
  Add(Descriptor(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
          .Set(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x.tensor)
          .Set(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, result.tensor));
  return result;
}

Node CudnnGraph::Bernoulli(double share_of_ones, const Node& seed, const Node& offset,
                           Node result) {
  Add(Descriptor(CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR)
          .Set(CUDNN_ATTR_OPERATION_RNG_DESC,
               Descriptor(CUDNN_BACKEND_RNG_DESCRIPTOR)
                   .Set(CUDNN_ATTR_RNG_DISTRIBUTION, CUDNN_TYPE_RNG_DISTRIBUTION,
                        CUDNN_RNG_DISTRIBUTION_BERNOULLI)
                   .Set(CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY, CUDNN_TYPE_DOUBLE, share_of_ones)
                   .Finalize())
          .Set(CUDNN_ATTR_OPERATION_RNG_SEED, seed.tensor)
          .Set(CUDNN_ATTR_OPERATION_RNG_OFFSET_DESC, offset.tensor)
          .Set(CUDNN_ATTR_OPERATION_RNG_YDESC, result.tensor));
  return result;
}

Enqueue CudnnGraph::Bound(CudnnPlan& plan) const {
  return [&plan, bindings = bindings_, scratch_bytes = scratch_bytes_](
             std::byte* const* buffers, std::byte* workspace, runtime::Stream& stream) {
    Ints ids;
    std::vector<void*> pointers;
    for (const Binding& binding : bindings) {
      ids.push_back(binding.id);
      if (binding.buffer == Binding::kNumber) {
        pointers.push_back(const_cast<float*>(&binding.number));
        continue;
      }
      std::byte* start =
          (binding.buffer == Binding::kWorkspace ? workspace : buffers[binding.buffer]) +
          binding.offset_bytes;
      pointers.push_back(start);
      if (!binding.word) continue;
      FRIT_CUDA_CALL(cuMemsetD32Async, OnDevice(start), *binding.word,
                     (binding.end_bytes - binding.offset_bytes) / sizeof(int32_t),
                     NativeStream(stream));
    }
    Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.Set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
        .Set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, pointers)
        .Set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, std::vector<void*>{workspace + scratch_bytes})
        .Finalize();
    plan.Execute(pack, stream);
  };
}

bool CudnnGraph::KeepsNan(CudnnPlan& plan, int64_t workspace_bytes) const {
  const std::shared_ptr<runtime::Device> gpu = GpuDevice(CurrentGpu());
  const int64_t bytes = std::ranges::max(bindings_, {}, &Binding::end_bytes).end_bytes;
  const Binding& result = bindings_.back();
  const runtime::DeviceMemory nans = gpu->Allocate(bytes);
  const runtime::DeviceMemory output = gpu->Allocate(result.end_bytes);
  const runtime::DeviceMemory workspace = gpu->Allocate(workspace_bytes);
  std::vector<std::byte*> buffers(std::ranges::max(bindings_, {}, &Binding::buffer).buffer + 1,
                                  nans.get());
  buffers[result.buffer] = output.get();
  const std::unique_ptr<runtime::Stream> stream = gpu->NewStream();
  stream->Fill(nans.get(), 0xff, bytes);
  stream->Fill(output.get(), 0, result.end_bytes);
  Bound(plan)(buffers.data(), workspace.get(), *stream);
  std::byte first[sizeof(double)];
  stream->CopyToHost(first, output.get(), ByteWidth(result.dtype));
  return std::isnan(LoadScalar(result.dtype, first).AsDouble());
}

Enqueue CudnnGraph::Plan(CudnnDemands demands) const {
  demands.workspace_bytes -= scratch_bytes_;
  return Bound(CudnnPlan::For(operations_, demands, std::bind_front(&CudnnGraph::KeepsNan, this)));
}

}  // namespace frit::cuda
