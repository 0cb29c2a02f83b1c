#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "frit/backends/cpu/onednn/call.h"
#include "frit/hlir/artifacts.h"
#include "oneapi/dnnl/dnnl_types.h"

// oneDNN's C API, with ownership, on Frit's thread pool. Failures are thrown.
namespace frit::cpu::onednn {

using Layout = std::shared_ptr<dnnl_memory_desc>;
using Descriptor = std::shared_ptr<dnnl_primitive_desc>;

Layout StridedLayout(DType dtype, const Shape& shape, const Ints& strides);
// Null if the primitive has no such argument.
Layout LayoutOf(const Descriptor& descriptor, int argument);
int64_t BytesOf(const Layout& layout);
// Of the copy of `weight` that has this layout.
hlir::Packing PackingOf(const Operand& weight, const Layout& layout);

// Null unless there is an optimised implementation, or the call may be slow. A null `weight` lets
// oneDNN pick the layout.
Descriptor Describe(const Call& call, const Layout& weight, int threads);

// Any number of threads may run it at once.
class Primitive {
 public:
  // `arguments` are the DNNL_ARG_ numbers of the addresses that `Run` takes, without the
  // scratchpad.
  Primitive(Descriptor descriptor, std::vector<int> arguments, int threads);
  ~Primitive();

  int64_t scratch_bytes() const { return scratch_bytes_; }
  // Returns whether any floating-point operation was invalid, as a max or min of a NaN is.
  bool Run(std::span<std::byte* const> addresses, std::byte* scratch,
           runtime::ThreadPool& pool) const;

 private:
  class Session;

  Descriptor descriptor_;
  std::vector<int> arguments_;
  int threads_;
  int64_t scratch_bytes_;
  std::shared_ptr<dnnl_primitive> primitive_;
  mutable std::mutex mutex_;
  // Sessions to reuse. A run makes a new one only when all are in use.
  mutable std::vector<std::unique_ptr<Session>> idle_;
};

// Copies from its first address to its second.
std::unique_ptr<Primitive> NewReorder(const Layout& from, const Layout& to, int threads);

// The DNNL_ARG_ number of one of a call's addends.
int AddendArgument(const Call& call, int index);

}  // namespace frit::cpu::onednn
