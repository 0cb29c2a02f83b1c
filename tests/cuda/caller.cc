#include "frit/tests/cuda/caller.h"

#include "absl/strings/str_replace.h"
#include "frit/backends/cuda/driver/device.h"
#include "frit/backends/cuda/driver/driver.h"
#include "frit/ir/error.h"
#include "frit/ir/reference/compare.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/ir/text/text.h"

namespace frit::cuda {

Caller::Caller(int ordinal) {
  const GpuScope scope(ordinal);
  CUstream stream = nullptr;
  FRIT_CUDA_CALL(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  stream_ = {ordinal, stream};
}

Caller::~Caller() {
  WarnOnFailure([&] {
    const GpuScope scope(stream_.ordinal);
    FRIT_CUDA_CALL(cuStreamSynchronize, static_cast<CUstream>(stream_.handle));
    FRIT_CUDA_CALL(cuStreamDestroy, static_cast<CUstream>(stream_.handle));
  });
}

runtime::DeviceTensor Caller::Allocate(const TensorType& type, int64_t offset) {
  memory_.push_back(GpuDevice(stream_.ordinal)->Allocate(offset + type.num_bytes()));
  return {type, memory_.back().get() + offset};
}

runtime::DeviceTensor Caller::Send(const Tensor& tensor, int64_t offset) {
  runtime::DeviceTensor copy = Allocate(tensor.type(), offset);
  const GpuScope scope(stream_.ordinal);
  FRIT_CUDA_CALL(cuMemcpyHtoDAsync, OnDevice(copy.data()), tensor.data(), tensor.num_bytes(),
                 static_cast<CUstream>(stream_.handle));
  return copy;
}

std::vector<runtime::DeviceTensor> Caller::Send(const Tensors& tensors) {
  std::vector<runtime::DeviceTensor> copies;
  for (const Tensor& tensor : tensors) copies.push_back(Send(tensor));
  return copies;
}

Tensor Caller::Fetch(const runtime::DeviceTensor& tensor) const {
  Tensor copy(tensor.type());
  const GpuScope scope(stream_.ordinal);
  auto* const stream = static_cast<CUstream>(stream_.handle);
  FRIT_CUDA_CALL(cuMemcpyDtoHAsync, copy.data(), OnDevice(tensor.data()), copy.num_bytes(), stream);
  FRIT_CUDA_CALL(cuStreamSynchronize, stream);
  return copy;
}

frontend::Program ProgramOf(const std::string& inputs, const std::string& body,
                            const std::string& symbols) {
  return frontend::Program(OrThrow(ParseModule(absl::StrReplaceAll(
      absl::StrCat(symbols, "graph(", inputs, "):\n  ", body, "\n"), {{"; ", "\n  "}}))));
}

std::shared_ptr<const runtime::Executable> CompileForGpu(const frontend::Program& program,
                                                         CompileOptions options) {
  options.target.key = "cuda";
  return OrThrow(Compile(frontend::Program(program.module().Clone()), options));
}

std::string Fault(const Tensor& actual, const frontend::Program& program, const Tensors& inputs) {
  return FindMismatch(actual, Evaluate(program.module(), inputs)[0], ToleranceFor(program.module()))
      .value_or("");
}

}  // namespace frit::cuda
