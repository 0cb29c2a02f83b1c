#pragma once

#include <cudnn.h>

#include <memory>
#include <string>

#include "frit/backends/cuda/driver/driver.h"
#include "frit/ir/tensor/shape.h"
#include "frit/runtime/device.h"

#define FRIT_CUDNN_FUNCTIONS(X)    \
  X(cudnnBackendCreateDescriptor)  \
  X(cudnnBackendDestroyDescriptor) \
  X(cudnnBackendExecute)           \
  X(cudnnBackendFinalize)          \
  X(cudnnBackendGetAttribute)      \
  X(cudnnBackendSetAttribute)      \
  X(cudnnCreate)                   \
  X(cudnnCreatePoolingDescriptor)  \
  X(cudnnCreateTensorDescriptor)   \
  X(cudnnDestroyPoolingDescriptor) \
  X(cudnnDestroyTensorDescriptor)  \
  X(cudnnGetCudartVersion)         \
  X(cudnnGetErrorString)           \
  X(cudnnGetLastErrorString)       \
  X(cudnnGetVersion)               \
  X(cudnnPoolingForward)           \
  X(cudnnSetPooling2dDescriptor)   \
  X(cudnnSetStream)                \
  X(cudnnSetTensor4dDescriptor)    \
  X(cudnnTransformTensor)

// Each throws, or for a destructor warns, if the call fails.
#define FRIT_CUDNN_CALL(name, ...) \
  ::frit::cuda::Check(::frit::cuda::Cudnn().name(__VA_ARGS__), #name)
#define FRIT_CUDNN_RELEASE(name, ...) \
  ::frit::cuda::WarnOnFailure([&] { FRIT_CUDNN_CALL(name, __VA_ARGS__); })

namespace frit::cuda {

struct CudnnApi {
  FRIT_CUDNN_FUNCTIONS(FRIT_DECLARE_FUNCTION)
  static CudnnApi Load();
};

inline const CudnnApi& Cudnn() { return Library<CudnnApi>::Get(); }
// What the library does not support is thrown as `Unsupported`.
void Check(cudnnStatus_t status, const char* call);
// The status, and what the library last said on this thread.
std::string Describe(cudnnStatus_t status);

// The stream's own handle, set to where its work goes now. It is made at the stream's first call,
// which is never one that is recorded.
cudnnHandle_t HandleOf(runtime::Stream& stream);
// An idle handle of the current GPU, for planning.
std::shared_ptr<cudnnContext> BorrowHandle();

cudnnDataType_t CudnnType(DType dtype);

// A factor, in the type that cuDNN wants beside tensors of `dtype`.
class CudnnFactor {
 public:
  CudnnFactor(double value, DType dtype)
      : wide_(value), narrow_(static_cast<float>(value)), is_wide_(dtype == DType::kF64) {}
  const void* get() const { return is_wide_ ? static_cast<const void*>(&wide_) : &narrow_; }

 private:
  double wide_;
  float narrow_;
  bool is_wide_;
};

// `shape` is in NCHW order, whichever way the elements lie.
std::shared_ptr<cudnnTensorStruct> DescribeImage(DType dtype, const Shape& shape,
                                                 bool channels_last);

}  // namespace frit::cuda
