// Pooling, as a call of cuDNN.

#include "frit/backends/cuda/driver/arch.h"
#include "frit/backends/cuda/libraries/cudnn.h"
#include "frit/backends/cuda/libraries/library_kernel.h"
#include "frit/hlir/external_api_registry.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/views.h"

namespace frit::cuda {
namespace {

constexpr char kApi[] = "cudnn_pooling";

// The library's maximum of -Inf is the lowest finite number, so only sums go to it.
std::optional<std::string> Choose(const Op& op) {
  const Window window = WindowOf(op);
  const Value x = op.operand(0);
  const bool fits = CombinerOf(op) == ScalarOp::kAdd && IsFloat(x.dtype()) && !x.is_empty() &&
                    window.dilation == Ints{1, 1} && window.pad_before == window.pad_after &&
                    window.pad_before[0] < window.size[0] &&
                    window.pad_before[1] < window.size[1] && x.numel() <= INT32_MAX &&
                    op.result().numel() <= INT32_MAX;
  return fits ? std::optional<std::string>(kApi) : std::nullopt;
}

std::optional<std::string> ChooseFor(const Op& op, const Target& target) {
  return op.result().dtype() == DType::kBF16 && !IsAmpereOrLater(target) ? std::nullopt
                                                                         : Choose(op);
}

// A sum is the library's average, times the window's size.
Enqueue Plan(DType dtype, const Shape& image, const Shape& pooled, const Window& window) {
  cudnnPoolingDescriptor_t created = nullptr;
  FRIT_CUDNN_CALL(cudnnCreatePoolingDescriptor, &created);
  const std::shared_ptr<cudnnPoolingStruct> pooling(created, [](cudnnPoolingDescriptor_t released) {
    FRIT_CUDNN_RELEASE(cudnnDestroyPoolingDescriptor, released);
  });
  FRIT_CUDNN_CALL(cudnnSetPooling2dDescriptor, created, CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING,
                  CUDNN_PROPAGATE_NAN, window.size[0], window.size[1], window.pad_before[0],
                  window.pad_before[1], window.stride[0], window.stride[1]);
  const auto x = DescribeImage(dtype, image, window.channels_last);
  const auto y = DescribeImage(dtype, pooled, window.channels_last);
  const CudnnFactor alpha(static_cast<double>(NumElements(window.size)), dtype);
  return [=](std::byte* const* buffers, std::byte*, runtime::Stream& stream) {
    FRIT_CUDNN_CALL(cudnnPoolingForward, HandleOf(stream), pooling.get(), alpha.get(), x.get(),
                    buffers[0], CudnnFactor(0, dtype).get(), y.get(), buffers[1]);
  };
}

hlir::BuiltKernel Bind(const Op& op, const hlir::BuildOptions& options) {
  if (!Choose(op)) Unsupported(kApi, " cannot compute ", op.Describe());
  const Window window = WindowOf(op);
  const Ints to_nchw = window.channels_last ? Ints{0, 3, 1, 2} : Iota(4);
  return WithLibraryKernel(
      op, options, {.reads = op.operands(), .writes = op.results()},
      {.plan = std::bind_front(Plan, op.result().dtype(), Permute(op.operand(0).shape(), to_nchw),
                               Permute(op.result().shape(), to_nchw), window)});
}

const bool kRegistered = hlir::ExternalApiRegistry::RegisterByTarget(kPool2d, "cuda", ChooseFor) &&
                         hlir::ExternalApiRegistry::RegisterBinder(kApi, "cuda", Bind);

}  // namespace
}  // namespace frit::cuda
