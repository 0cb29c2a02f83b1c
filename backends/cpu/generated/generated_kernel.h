#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "frit/ir/core/scalar_op.h"
#include "frit/ir/sizes/symbols.h"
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
  // The values of `KernelCode::numbers`.
  const int64_t* numbers;
};

// Its sizes are in the parameters of the kernel's form.
struct KernelCode {
  // Position-independent, and starts with a `void(const KernelCall*)`.
  std::string image;
  Size num_units = 1;
  // The most threads that have enough to do.
  Size max_tasks = 1;
  Size scratch_bytes_per_task = 0;
  // The symbolic extents, strides and offsets that the code reads.
  Sizes numbers;
};

// Stored code is reused only under the same version. Raise it when `KernelCall`, `KernelCode` or
// `ScalarOp` changes, or when a fault in generated code is mended.
inline constexpr int kKernelCodeVersion = 2;
std::string SerializeKernelCode(const KernelCode& code);

// Stored code, mapped as executable. That needs no LLVM.
class LoadedCode {
 public:
  // `parameters` is null for a form with none.
  LoadedCode(std::string_view serialized, std::shared_ptr<Symbols> parameters);

  // For one value of each parameter.
  std::shared_ptr<const runtime::Kernel> Bind(Ints arguments, int num_threads) const;

 private:
  std::shared_ptr<Symbols> parameters_;
  KernelCode code_;
  std::shared_ptr<void> image_;
};

}  // namespace frit::cpu
