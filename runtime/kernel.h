#pragma once

#include <cstddef>
#include <cstdint>

#include "frit/runtime/device.h"
#include "frit/runtime/thread_pool.h"

namespace frit::runtime {

// All that a kernel may touch in one run. Pointers are to device memory.
struct Launch {
  // The step's reads, and then its writes.
  std::byte* const* buffers;
  std::byte* scratch;
  RunState* state;
  // A kernel reports its check k by setting `state->error` to `first_error + k`.
  uint32_t first_error;
  Stream& stream;
  ThreadPool& pool;
};

// Generated code or a library call. It is immutable, so contexts on many threads may run it.
class Kernel {
 public:
  virtual ~Kernel() = default;

  // Does set-up that needs the device but no run, such as choosing a library's algorithm. On a
  // device with its own memory, each new context calls this for all kernels, in parallel.
  virtual void Prepare() const {}
  // Allocates nothing. Throws if a library fails.
  virtual void Run(const Launch& launch) const = 0;
  // Working memory, which the arena provides.
  virtual int64_t scratch_bytes() const { return 0; }
};

}  // namespace frit::runtime
