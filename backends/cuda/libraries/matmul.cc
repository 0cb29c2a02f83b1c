// Matmuls and their epilogues, as calls of cuBLASLt.

#include <algorithm>

#include "frit/backends/cuda/driver/arch.h"
#include "frit/backends/cuda/libraries/cublas_call.h"
#include "frit/backends/gemm/problem.h"
#include "frit/hlir/external_api_registry.h"
#include "frit/ir/error.h"

namespace frit::cuda {
namespace {

// A binder's sizes are plain, so their hints are their values. A chooser discards the call.
using Problem = gemm::SymbolicProblem;
using Matrix = CublasCall::Matrix;

constexpr char kApi[] = "cublaslt_matmul";
constexpr int64_t kMostCalls = 64;
// What NVIDIA recommends for Hopper.
constexpr int64_t kMostWorkspace = 32 << 20;

// (x·y)ᵀ = yᵀ·xᵀ, in the same memory.
Problem Transposed(Problem p) {
  std::swap(p.x, p.y);
  std::swap(p.rows, p.columns);
  for (Problem::Matrices* matrices : {&p.x, &p.y, &p.bias, &p.residual, &p.out}) {
    std::swap(matrices->row_stride, matrices->column_stride);
  }
  return p;
}

class CallBuilder {
 public:
  // Nothing if the library cannot compute the op. `flips` swaps which axis of the result leads.
  std::optional<CublasCall> Build(const Op& op, bool flips = false) {
    buffers_.clear();
    Problem p = gemm::SymbolicProblemsOf(op).front();
    const DType dtype = p.x.value.dtype();
    if (p.is_empty() || !IsFloat(dtype) || p.y.value.dtype() != dtype) return std::nullopt;
    // With an alpha of 0 the library would not read the factors, and so would miss their NaNs.
    if (static_cast<float>(p.alpha) == 0 || static_cast<float>(p.beta) == 0) return std::nullopt;
    for (const Size& size : {p.rows, p.columns, p.depth, NumElements(p.batch)}) {
      if (size > INT32_MAX) return std::nullopt;
    }
    if (p.batch.size() > 1 && !MayLoop(op, p.batch)) return std::nullopt;
    if ((Same(p.out.column_stride, 1) || Same(p.rows, 1)) != flips) p = Transposed(p);

    const int64_t partial_sums =
        16 * sizeof(float) * (NumElements(p.batch) * p.rows * p.columns).hint();
    CublasCall call{.dtype = dtype,
                    .batch = p.batch.hints(),
                    .alpha = p.alpha,
                    .workspace_bytes = std::clamp<int64_t>(partial_sums, 1 << 20, kMostWorkspace)};
    const bool fits = Read(p.x, p.rows, p.depth, call.a) && Read(p.y, p.depth, p.columns, call.b) &&
                      AddEpilogue(p, call) && Read(p.out, p.rows, p.columns, call.d) &&
                      !call.d.is_transposed;
    return fits ? std::optional(call) : std::nullopt;
  }

  // The reads, and then the result.
  const Values& buffers() const { return buffers_; }

 private:
  // A copy of a strided operand, or a separate add, costs less than the many calls it would save.
  static bool MayLoop(const Op& op, const Sizes& batch) {
    const gemm::Gemm gemm = gemm::GemmOf(op);
    return !gemm.x.view && !gemm.y.view && !gemm.bias && !gemm.residual && gemm.out_axes.empty() &&
           NumElements(Sizes(batch.begin(), batch.end() - 1)) <= kMostCalls;
  }

  bool Read(const Problem::Matrices& from, const Size& rows, const Size& columns, Matrix& to) {
    to = {.buffer = static_cast<int>(buffers_.size()),
          .offset = from.offset.hint(),
          .batch_strides = from.batch_strides.hints()};
    buffers_.push_back(from.value);
    const auto stored = [&](Size length, Size stride, Size count, Size gap) {
      const Size leading_dimension = Same(count, 1) ? length : gap;
      to.rows = length.hint();
      to.columns = count.hint();
      to.leading_dimension = leading_dimension.hint();
      return (Same(length, 1) || Same(stride, 1)) && !Same(leading_dimension, 0) &&
             leading_dimension >= length && leading_dimension <= INT32_MAX;
    };
    if (stored(rows, from.row_stride, columns, from.column_stride)) return true;
    to.is_transposed = true;
    return stored(columns, from.column_stride, rows, from.row_stride);
  }

  // The library's ReLU is not documented to keep NaN, and its GELU is too coarse for f32.
  bool AddEpilogue(const Problem& p, CublasCall& call) {
    // Asked only when needed, since it guards.
    const auto has_epilogues = [&] {
      return call.dtype != DType::kF64 && p.batch.empty() && p.rows > 1 && p.depth > 1;
    };
    if (p.activation.kind != gemm::Activation::kNone) {
      call.applies_gelu = true;
      if (p.activation.kind != gemm::Activation::kGeluTanh) return false;
      if (!IsHalf(call.dtype) || !has_epilogues()) return false;
    }
    for (const auto& [addend, scale] : {std::pair(&p.bias, p.beta), {&p.residual, 1.0}}) {
      if (!addend->value) continue;
      if (call.bias.buffer < 0 && scale == 1 && Same(addend->row_stride, 1) &&
          Same(addend->column_stride, 0) && has_epilogues()) {
        Read(*addend, p.rows, 1, call.bias);
        continue;
      }
      call.beta = scale;
      if (call.c.buffer >= 0 || !Read(*addend, p.rows, p.columns, call.c) || call.c.is_transposed) {
        return false;
      }
    }
    return true;
  }

  Values buffers_;
};

bool IsState(Value value) {
  while (const Op* reshape = value.ProducerIf(kReshape)) value = reshape->operand(0);
  return std::ranges::any_of(value.users(), [&](const Op* user) {
    return user->Is(kAssign) && user->operand(0) == value;
  });
}

// As momentum does to a gradient. A generated kernel can then update the state in place, and the
// library could only write a second copy.
bool AddsToState(const Op& op) {
  if (!op.Is(gemm::kCublasGemm)) return false;
  const gemm::Gemm gemm = gemm::GemmOf(op);
  return std::ranges::any_of(Values{gemm.bias, gemm.residual}, [&](Value addend) {
    return addend && addend.rank() > 1 && Same(addend.numel(), op.result().numel()) &&
           IsState(addend);
  });
}

std::optional<std::string> Choose(const Op& op, const Target& target) {
  const std::optional<CublasCall> call = CallBuilder().Build(op);
  if (!call || AddsToState(op)) return std::nullopt;
  const bool needs_ampere = call->dtype == DType::kBF16 || call->applies_gelu;
  return needs_ampere && !IsAmpereOrLater(target) ? std::nullopt : std::optional<std::string>(kApi);
}

hlir::BuiltKernel Bind(const Op& op, const hlir::BuildOptions& options) {
  CallBuilder builder;
  std::optional<CublasCall> call = builder.Build(op);
  // Where a symbolic size turns out to be 1, its stride no longer shows what the chooser saw.
  if (!call) call = builder.Build(op, /*flips=*/true);
  if (!call) Unsupported(kApi, " cannot compute ", op.Describe());
  call->allows_tf32 = options.allow_tf32;
  const Values& buffers = builder.buffers();
  call->is_timed = options.libraries.autotune;
  call->cache_dir = options.cache_dir;
  return WithLibraryKernel(op, options,
                           {.reads = {buffers.begin(), buffers.end() - 1}, .writes = op.results()},
                           {call->workspace_bytes, [call = *call] { return Plan(call); }});
}

const bool kRegistered = [] {
  for (std::string_view name : {kMatmul, gemm::kCublasMatmul, gemm::kCublasGemm}) {
    hlir::ExternalApiRegistry::RegisterByTarget(name, "cuda", Choose);
  }
  return hlir::ExternalApiRegistry::RegisterBinder(kApi, "cuda", Bind);
}();

}  // namespace
}  // namespace frit::cuda
