#include "frit/backends/cuda/libraries/cudnn.h"

#include <array>
#include <mutex>
#include <vector>

#include "frit/backends/cuda/driver/device.h"
#include "frit/backends/cuda/driver/installation.h"
#include "frit/backends/cuda/driver/nvrtc.h"
#include "frit/ir/error.h"

namespace frit::cuda {

CudnnApi CudnnApi::Load() {
  const SharedLibrary library = OpenInstalled("cuDNN", absl::StrCat("libcudnn.so.", CUDNN_MAJOR));
  CudnnApi api;
  FRIT_CUDNN_FUNCTIONS(FRIT_LOAD_FUNCTION)
  // Many of its engines compile their kernels.
  PreloadNvrtc(static_cast<int>(api.cudnnGetCudartVersion() / 1000));
  return api;
}

std::string Describe(cudnnStatus_t status) {
  char detail[512] = {};
  Cudnn().cudnnGetLastErrorString(detail, sizeof(detail));
  return absl::StrCat(Cudnn().cudnnGetErrorString(status), "\n", detail);
}

void Check(cudnnStatus_t status, const char* call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  const bool lacks_memory = status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ||
                            status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
  Throw(lacks_memory ? absl::StatusCode::kResourceExhausted
        : CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED
            ? absl::StatusCode::kUnimplemented
            : absl::StatusCode::kInternal,
        absl::StrCat(call, " failed: ", Describe(status)));
}

cudnnHandle_t HandleOf(runtime::Stream& stream) {
  std::shared_ptr<void>& attachment = AttachmentOf(stream);
  if (attachment == nullptr) attachment = BorrowHandle();
  const auto handle = static_cast<cudnnHandle_t>(attachment.get());
  FRIT_CUDNN_CALL(cudnnSetStream, handle, NativeStream(stream));
  return handle;
}

// Making one is slow, so none is destroyed.
std::shared_ptr<cudnnContext> BorrowHandle() {
  static std::mutex mutex;
  static auto* by_gpu = new std::array<std::vector<cudnnHandle_t>, kMostGpus>;
  std::vector<cudnnHandle_t>* idle = &(*by_gpu)[CurrentGpu()];
  cudnnHandle_t handle = nullptr;
  if (const std::lock_guard lock(mutex); !idle->empty()) {
    handle = idle->back();
    idle->pop_back();
  }
  if (handle == nullptr) FRIT_CUDNN_CALL(cudnnCreate, &handle);
  // The stream that it had may be gone.
  FRIT_CUDNN_CALL(cudnnSetStream, handle, nullptr);
  return {handle, [idle](cudnnHandle_t returned) {
            const std::lock_guard lock(mutex);
            idle->push_back(returned);
          }};
}

cudnnDataType_t CudnnType(DType dtype) {
  switch (dtype) {
    case DType::kBool:
      return CUDNN_DATA_BOOLEAN;
    case DType::kI32:
      return CUDNN_DATA_INT32;
    case DType::kI64:
      return CUDNN_DATA_INT64;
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
