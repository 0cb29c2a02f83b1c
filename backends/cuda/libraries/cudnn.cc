#include "frit/backends/cuda/libraries/cudnn.h"

#include <mutex>
#include <vector>

#include "frit/ir/error.h"

namespace frit::cuda {
namespace {

struct IdleHandles {
  std::mutex mutex;
  std::vector<cudnnHandle_t> handles;
};

IdleHandles& Idle() {
  static auto* idle = new IdleHandles;
  return *idle;
}

}  // namespace

CudnnApi CudnnApi::Load() {
  const SharedLibrary library("cuDNN", absl::StrCat("libcudnn.so.", CUDNN_MAJOR));
  CudnnApi api;
  FRIT_CUDNN_FUNCTIONS(FRIT_LOAD_FUNCTION)
  return api;
}

void Check(cudnnStatus_t status, const char* call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  char detail[512] = {};
  Cudnn().cudnnGetLastErrorString(detail, sizeof(detail));
  Throw(absl::StatusCode::kInternal,
        absl::StrCat(call, " failed: ", Cudnn().cudnnGetErrorString(status), " ", detail));
}

CudnnHandle::CudnnHandle(cudaStream_t stream) {
  {
    const std::lock_guard lock(Idle().mutex);
    if (!Idle().handles.empty()) {
      handle_ = Idle().handles.back();
      Idle().handles.pop_back();
    }
  }
  if (handle_ == nullptr) FRIT_CUDNN_CALL(cudnnCreate, &handle_);
  FRIT_CUDNN_CALL(cudnnSetStream, handle_, stream);
}

CudnnHandle::~CudnnHandle() {
  const std::lock_guard lock(Idle().mutex);
  Idle().handles.push_back(handle_);
}

cudnnDataType_t CudnnType(DType dtype) {
  switch (dtype) {
    case DType::kBool:
      return CUDNN_DATA_BOOLEAN;
    case DType::kI32:
      return CUDNN_DATA_INT32;
    case DType::kF16:
      return CUDNN_DATA_HALF;
    case DType::kBF16:
      return CUDNN_DATA_BFLOAT16;
    case DType::kF32:
      return CUDNN_DATA_FLOAT;
    case DType::kF64:
      return CUDNN_DATA_DOUBLE;
    default:
      Unsupported("cuDNN does not compute in ", dtype);
  }
}

std::shared_ptr<cudnnTensorStruct> DescribeImage(DType dtype, const Shape& shape,
                                                 bool channels_last) {
  cudnnTensorDescriptor_t created = nullptr;
  FRIT_CUDNN_CALL(cudnnCreateTensorDescriptor, &created);
  std::shared_ptr<cudnnTensorStruct> image(created, [](cudnnTensorDescriptor_t descriptor) {
    FRIT_CUDNN_RELEASE(cudnnDestroyTensorDescriptor, descriptor);
  });
  FRIT_CUDNN_CALL(cudnnSetTensor4dDescriptor, created,
                  channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW, CudnnType(dtype), shape[0],
                  shape[1], shape[2], shape[3]);
  return image;
}

}  // namespace frit::cuda
