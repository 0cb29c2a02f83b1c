#include "frit/backends/cuda/libraries/cudnn_graph.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>

#include "frit/backends/cuda/driver/device.h"
#include "frit/ir/error.h"
#include "frit/ir/tensor/elements.h"

namespace frit::cuda {
namespace {

using Node = CudnnGraph::Node;

struct SharedPlan {
  std::mutex mutex;
  std::optional<Descriptor> plan;
};

SharedPlan& SharedPlanFor(const std::string& key) {
  static std::mutex mutex;
  static auto* plans = new std::map<std::string, SharedPlan>;
  const std::lock_guard lock(mutex);
  return (*plans)[key];
}

bool HasFaithfulNumerics(const Descriptor& config, bool allows_tensor_cores) {
  const Descriptor engine =
      config.Get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR).at(0);
  const auto notes = engine.Get<cudnnBackendNumericalNote_t>(
      CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  return std::ranges::none_of(notes, [&](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
           note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
           note == CUDNN_NUMERICAL_NOTE_FFT ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && !allows_tensor_cores);
  });
}

}  // namespace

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
  Node node{Tensor(dtype, view).Finalize(), view.shape};
  int64_t end = view.offset + 1;
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    end += (view.shape[axis] - 1) * view.strides[axis];
  }
  bindings_.push_back(
      {last_id_, buffer, view.offset * ByteWidth(dtype), end * ByteWidth(dtype), dtype});
  return node;
}

Node CudnnGraph::Virtual(const Shape& shape, DType dtype, bool channels_last) {
  return {Tensor(dtype, ImageView(shape, channels_last))
              .Set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, true)
              .Finalize(),
          shape};
}

Node CudnnGraph::Number(float value) {
  const Shape shape = {1, 1, 1, 1};
  Node node{Tensor(DType::kF32, DenseView(shape))
                .Set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, true)
                .Finalize(),
            shape};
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

Node CudnnGraph::Matmul(const Node& x, const Node& y, Node result) {
  Add(Descriptor(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
          .Set(CUDNN_ATTR_OPERATION_MATMUL_DESC,
               Descriptor(CUDNN_BACKEND_MATMUL_DESCRIPTOR)
                   .Set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                   .Finalize())
          .Set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, x.tensor)
          .Set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, y.tensor)
          .Set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, result.tensor));
  return result;
}

Enqueue CudnnGraph::Bound(Descriptor plan, std::vector<Binding> bindings) {
  return [plan = std::move(plan), bindings = std::move(bindings)](
             std::byte* const* buffers, std::byte* workspace, CUstream stream) {
    Ints ids;
    std::vector<void*> pointers;
    for (const Binding& binding : bindings) {
      ids.push_back(binding.id);
      pointers.push_back(binding.buffer < 0
                             ? static_cast<void*>(const_cast<float*>(&binding.number))
                             : buffers[binding.buffer] + binding.offset_bytes);
    }
    Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.Set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
        .Set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, pointers)
        .Set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, std::vector<void*>{workspace})
        .Finalize();
    FRIT_CUDNN_CALL(cudnnBackendExecute, CudnnHandle(stream).get(), plan.get(), pack.get());
  };
}

bool CudnnGraph::KeepsNan(const Descriptor& plan, int64_t workspace_bytes) const {
  const int64_t bytes = std::ranges::max(bindings_, {}, &Binding::end_bytes).end_bytes;
  const Binding& result = bindings_.back();
  const runtime::DeviceMemory nans = GpuDevice()->Allocate(bytes);
  const runtime::DeviceMemory output = GpuDevice()->Allocate(result.end_bytes);
  const runtime::DeviceMemory workspace = GpuDevice()->Allocate(workspace_bytes);
  std::vector<std::byte*> buffers(std::ranges::max(bindings_, {}, &Binding::buffer).buffer + 1,
                                  nans.get());
  buffers[result.buffer] = output.get();
  const std::unique_ptr<runtime::Stream> stream = GpuDevice()->NewStream();
  stream->Fill(nans.get(), 0xff, bytes);
  stream->Fill(output.get(), 0, result.end_bytes);
  Bound(plan, bindings_)(buffers.data(), workspace.get(), NativeStream(*stream));
  std::byte first[sizeof(double)];
  stream->CopyToHost(first, output.get(), ByteWidth(result.dtype));
  return std::isnan(LoadScalar(result.dtype, first).AsDouble());
}

std::optional<Descriptor> CudnnGraph::TryEngine(const Descriptor& config, const Demands& demands,
                                                cudnnHandle_t handle) const {
  if (!HasFaithfulNumerics(config, demands.allows_tensor_cores)) return std::nullopt;
  Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  plan.Set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
      .Set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config);
  if (!plan.TryToFinalize()) return std::nullopt;
  const int64_t workspace_bytes =
      plan.Get<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1).at(0);
  if (workspace_bytes > demands.workspace_bytes) return std::nullopt;
  if (demands.checks_nan && !KeepsNan(plan, workspace_bytes)) return std::nullopt;
  return plan;
}

// By the library's heuristics and not by timing, so that every process gives the same bits.
Enqueue CudnnGraph::Plan(const Demands& demands) const {
  const CudnnHandle handle(nullptr);
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.Set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations_)
      .Set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle.get());
  SharedPlan& shared = SharedPlanFor(absl::StrCat(
      demands.workspace_bytes, " ", demands.allows_tensor_cores, demands.checks_nan, graph.key()));
  const std::lock_guard lock(shared.mutex);
  if (shared.plan) return Bound(*shared.plan, bindings_);
  graph.Finalize();
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristic.Set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
        .Set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
    if (!heuristic.TryToFinalize()) continue;
    for (const Descriptor& config :
         heuristic.Get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)) {
      shared.plan = TryEngine(config, demands, handle.get());
      if (shared.plan) return Bound(*shared.plan, bindings_);
    }
  }
  Unsupported(
      "cuDNN has no exact, deterministic algorithm for this call on this GPU; name its op in "
      "cinn_custom_call_deny_ops to generate a kernel for it");
}

}  // namespace frit::cuda
