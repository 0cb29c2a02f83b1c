// cuDNN on the host, by its documentation. Its heuristic offers flawed engines before a sound one.
// Which graphs the real library takes is for //tests/cuda/planning to say.

#include <algorithm>

#include "frit/backends/cuda/driver/host_driver.h"
#include "frit/backends/cuda/libraries/cudnn.h"
#include "frit/backends/cuda/libraries/testing/cudnn_ops.h"
#include "frit/backends/cuda/libraries/testing/doubles.h"
#include "frit/ir/error.h"
#include "frit/ir/tensor/elements.h"

// The library's handles point to these, which its headers leave undefined.
struct cudnnContext {
  int gpu = frit::cuda::CurrentHostGpu();
  cudaStream_t stream = nullptr;
};
struct cudnnTensorStruct : frit::cuda::cudnn_double::Strided {};
struct cudnnPoolingStruct {
  frit::Ints size;
  frit::Ints padding;
  frit::Ints stride;
};

namespace frit::cuda::cudnn_double {
namespace {

constexpr cudnnStatus_t kSuccess = CUDNN_STATUS_SUCCESS;

enum EngineIndex : uint8_t { kNondeterministic, kGreedy, kTensorCores, kDropsNan, kSound, kCount };
constexpr int64_t kWorkspaceBytes = 1000;

Object& As(cudnnBackendDescriptor_t descriptor) { return *static_cast<Object*>(descriptor); }

template <typename T>
cudnnStatus_t Create(T** created) {
  *created = new T;
  return kSuccess;
}

template <typename T>
cudnnStatus_t Destroy(T* object) {
  delete object;
  return kSuccess;
}

cudnnStatus_t Enqueue(cudnnHandle_t handle, std::function<void()> work) {
  if (handle->gpu != CurrentHostGpu()) return CUDNN_STATUS_BAD_PARAM;
  const CUresult result = EnqueueOnHost(handle->stream, std::move(work));
  return result == CUDA_SUCCESS ? kSuccess : CUDNN_STATUS_EXECUTION_FAILED;
}

void Put(Object& object, Object::Name name, const void* elements, size_t bytes) {
  const auto* first = static_cast<const std::byte*>(elements);
  object.attributes[name].assign(first, first + bytes);
}

size_t WidthOf(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN || type == CUDNN_TYPE_CHAR) return 1;
  const bool is_wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE ||
                       type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE ||
                       type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  return is_wide ? 8 : 4;
}

cudnnStatus_t SetAttribute(cudnnBackendDescriptor_t descriptor, Object::Name name,
                           cudnnBackendAttributeType_t type, int64_t count, const void* elements) {
  Object& object = As(descriptor);
  if (object.is_finalized) return CUDNN_STATUS_NOT_INITIALIZED;
  Put(object, name, elements, count * WidthOf(type));
  const bool is_valid =
      type != CUDNN_TYPE_BACKEND_DESCRIPTOR ||
      std::ranges::all_of(object.List<const Object*>(name), &Object::is_finalized);
  return is_valid ? kSuccess : CUDNN_STATUS_BAD_PARAM;
}

// A configuration and its engine both hold the graph and the engine's index.
int64_t EngineOf(const Object& config) {
  return config.One<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
}

cudnnStatus_t Finalize(cudnnBackendDescriptor_t descriptor) {
  Object& object = As(descriptor);
  if (object.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
    if (library_doubles.decline) {
      return CUDNN_STATUS_NOT_SUPPORTED;
    }
  }
  object.is_finalized = true;
  return kSuccess;
}

cudnnStatus_t GetAttribute(cudnnBackendDescriptor_t descriptor, Object::Name name,
                           cudnnBackendAttributeType_t, int64_t most, int64_t* count,
                           void* elements) {
  const Object& object = As(descriptor);
  if (!object.is_finalized) return CUDNN_STATUS_NOT_INITIALIZED;
  auto* parts = static_cast<Object**>(elements);
  *count = 1;
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
    *count = kCount;
    for (int64_t index = 0; index < std::min(most, *count); ++index) {
      *parts[index] = object;
      Put(*parts[index], CUDNN_ATTR_ENGINE_GLOBAL_INDEX, &index, sizeof(index));
    }
  } else if (name == CUDNN_ATTR_ENGINECFG_ENGINE) {
    *parts[0] = object;
  } else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
    const int64_t engine = EngineOf(object);
    *count = engine == kNondeterministic || engine == kTensorCores ? 1 : 0;
    *static_cast<cudnnBackendNumericalNote_t*>(elements) =
        engine == kTensorCores ? CUDNN_NUMERICAL_NOTE_TENSOR_CORE
                               : CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;
  } else if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
    const bool is_greedy =
        EngineOf(object.Part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)) == kGreedy;
    *static_cast<int64_t*>(elements) = is_greedy ? int64_t{1} << 40 : kWorkspaceBytes;
  } else {
    return CUDNN_STATUS_NOT_SUPPORTED;
  }
  return kSuccess;
}

cudnnStatus_t Execute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                      cudnnBackendDescriptor_t pack) {
  ++library_doubles.cudnn_graphs;
  const Object& config = As(plan).Part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
  const int64_t engine = EngineOf(config);
  if (engine < kTensorCores || !As(pack).is_finalized) return CUDNN_STATUS_BAD_PARAM;
  const std::vector<void*> addresses = As(pack).List<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  std::map<int64_t, void*> pointers;
  for (int64_t id : As(pack).List<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS)) {
    pointers.emplace(id, addresses.at(pointers.size()));
  }
  const Object* graph = &config.Part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  return Enqueue(handle, [=, numbers = NumbersOf(*graph, pointers),
                          workspace = As(pack).One<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE)] {
    std::memset(workspace, 0xff, kWorkspaceBytes);
    RunGraph(*graph, {.rounds_to_tf32 = engine == kTensorCores, .relu_drops_nan = engine < kSound},
             pointers, numbers);
  });
}

// y = alpha·compute(x) + beta·y, of which Frit needs only a beta of 0.
cudnnStatus_t Blend(cudnnHandle_t handle, const void* alpha, const Strided& from, const void* x,
                    const void* beta, const Strided& to, void* y,
                    const std::function<Array(Array)>& compute) {
  const DType scale_type = to.dtype == DType::kF64 ? DType::kF64 : DType::kF32;
  if (LoadScalar(scale_type, beta).AsDouble() != 0) return CUDNN_STATUS_NOT_SUPPORTED;
  return Enqueue(handle, [=, scale = LoadScalar(scale_type, alpha).AsDouble()] {
    Array result = compute(from.Load(x));
    for (double& value : result.values) value *= scale;
    to.Store(result, y);
  });
}

Array Average(const cudnnPoolingStruct& pooling, const Shape& shape, Array x) {
  Array y{shape};
  ForEachIndex(shape, [&](int64_t n, int64_t c, int64_t p, int64_t q) {
    double& pooled = y(n, c, p, q);
    ForEachIndex({1, 1, pooling.size[0], pooling.size[1]},
                 [&](int64_t, int64_t, int64_t r, int64_t s) {
                   const int64_t row = p * pooling.stride[0] + r - pooling.padding[0];
                   const int64_t column = q * pooling.stride[1] + s - pooling.padding[1];
                   if (row < 0 || row >= x.shape[2] || column < 0 || column >= x.shape[3]) return;
                   pooled += x(n, c, row, column) / static_cast<double>(NumElements(pooling.size));
                 });
  });
  return y;
}

void AddFixedFunctions(CudnnApi& api) {
  api.cudnnCreateTensorDescriptor = Create;
  api.cudnnDestroyTensorDescriptor = Destroy;
  api.cudnnSetTensor4dDescriptor = [](auto tensor, auto format, auto type, int n, int c, int h,
                                      int w) {
    const Ints channels_last = {int64_t{h} * w * c, 1, int64_t{w} * c, c};
    *tensor = {{DTypeOf(type),
                {n, c, h, w},
                format == CUDNN_TENSOR_NHWC ? channels_last : RowMajorStrides({n, c, h, w})}};
    return kSuccess;
  };
  api.cudnnTransformTensor = [](auto handle, auto alpha, auto from, auto x, auto beta, auto to,
                                auto y) {
    return Blend(handle, alpha, *from, x, beta, *to, y, std::identity());
  };
  api.cudnnCreatePoolingDescriptor = Create;
  api.cudnnDestroyPoolingDescriptor = Destroy;
  api.cudnnSetPooling2dDescriptor = [](auto pooling, auto mode, auto nans, int height, int width,
                                       int top, int left, int down, int across) {
    *pooling = {{height, width}, {top, left}, {down, across}};
    const bool is_known =
        nans == CUDNN_PROPAGATE_NAN && mode == CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING;
    return is_known ? kSuccess : CUDNN_STATUS_NOT_SUPPORTED;
  };
  api.cudnnPoolingForward = [](auto handle, auto pooling, auto alpha, auto from, auto x, auto beta,
                               auto to, auto y) {
    return Blend(handle, alpha, *from, x, beta, *to, y,
                 std::bind_front(Average, *pooling, to->shape));
  };
}

const CudnnApi kDouble = [] {
  CudnnApi api;
  api.cudnnCreate = [](cudnnHandle_t* handle) {
    // It allocates, which a capture does not allow.
    return IsCapturingOnThisThread() ? CUDNN_STATUS_INTERNAL_ERROR : Create(handle);
  };
  api.cudnnSetStream = [](cudnnHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return kSuccess;
  };
  api.cudnnGetErrorString = [](cudnnStatus_t) { return "refused by cuDNN's double"; };
  api.cudnnGetLastErrorString = [](char*, size_t) {};
  api.cudnnBackendCreateDescriptor = [](auto type, cudnnBackendDescriptor_t* created) {
    *created = new Object{type};
    return kSuccess;
  };
  api.cudnnBackendDestroyDescriptor = [](auto descriptor) { return Destroy(&As(descriptor)); };
  api.cudnnBackendFinalize = Finalize;
  api.cudnnGetVersion = [] { return library_doubles.cudnn_version.load(); };
  api.cudnnGetCudartVersion = [] { return size_t{0}; };
  api.cudnnBackendSetAttribute = SetAttribute;
  api.cudnnBackendGetAttribute = GetAttribute;
  api.cudnnBackendExecute = Execute;
  AddFixedFunctions(api);
  return api;
}();

const bool kReplaced = (Library<CudnnApi>::Replace(&kDouble), true);

}  // namespace
}  // namespace frit::cuda::cudnn_double
