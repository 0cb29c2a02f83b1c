#pragma once

#include <memory>
#include <string>
#include <vector>

#include "frit/compiler/compile.h"
#include "frit/runtime/context.h"

namespace frit::cuda {

// A program that keeps its tensors on a GPU, and has a stream of its own there.
class Caller {
 public:
  explicit Caller(int ordinal = 0);
  Caller(const Caller&) = delete;
  Caller& operator=(const Caller&) = delete;
  ~Caller();

  runtime::DeviceStream stream() const { return stream_; }

  // These last as long as the caller. `offset` is from an aligned address.
  runtime::DeviceTensor Allocate(const TensorType& type, int64_t offset = 0);
  // The copy is only enqueued.
  runtime::DeviceTensor Send(const Tensor& tensor, int64_t offset = 0);
  std::vector<runtime::DeviceTensor> Send(const Tensors& tensors);
  // Waits for this stream, and no other.
  Tensor Fetch(const runtime::DeviceTensor& tensor) const;

 private:
  runtime::DeviceStream stream_;
  std::vector<runtime::DeviceMemory> memory_;
};

// The text IR, in which "; " may stand for a new line.
frontend::Program ProgramOf(const std::string& inputs, const std::string& body,
                            const std::string& symbols = "");
std::shared_ptr<const runtime::Executable> CompileForGpu(const frontend::Program& program,
                                                         CompileOptions options = {});

// Empty if `actual` is the interpreter's first output.
std::string Fault(const Tensor& actual, const frontend::Program& program, const Tensors& inputs);

}  // namespace frit::cuda
