#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "frit/ir/core/scalar_op.h"
#include "frit/runtime/kernel.h"

namespace frit::cpu {

// Everything that generated code reaches, so that it has no symbol to resolve. Each member is
// eight bytes.
struct KernelCall {
  std::byte* const* buffers;
  std::byte* scratch;
  runtime::RunState* state;
  int64_t first_error;
  // The units of work to do.
  int64_t begin;
  int64_t end;
  // For the rarer functions, which have no inline form.
  void (*apply_to_floats)(ScalarOp, const double*, const double*, int64_t, double*);
  void (*apply_to_ints)(ScalarOp, const int64_t*, const int64_t*, int64_t, int64_t*);
};

struct KernelCode {
  // Position-independent, and starts with a `void(const KernelCall*)`.
  std::string image;
  int64_t num_units = 1;
  // The most threads that have enough to do.
  int64_t max_tasks = 1;
  int64_t scratch_bytes_per_task = 0;
};

// Stored code is reused only under the same version. Raise it when `KernelCall`, `KernelCode` or
// `ScalarOp` changes, or when a fault in generated code is mended.
inline constexpr int kKernelCodeVersion = 2;
std::string SerializeKernelCode(const KernelCode& code);
KernelCode ParseKernelCode(std::string_view bytes);

// Maps the code as executable, without LLVM.
std::shared_ptr<const runtime::Kernel> LoadKernel(const KernelCode& code, int num_threads);

}  // namespace frit::cpu
