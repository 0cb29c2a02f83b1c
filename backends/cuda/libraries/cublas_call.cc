#include "frit/backends/cuda/libraries/cublas_call.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <mutex>
#include <numeric>

#include "absl/strings/str_join.h"
#include "frit/backends/cuda/driver/device.h"
#include "frit/backends/cuda/driver/driver.h"
#include "frit/backends/cuda/driver/installation.h"
#include "frit/backends/cuda/libraries/cublas.h"
#include "frit/hlir/kernel_cache.h"
#include "frit/ir/error.h"

#define FRIT_CUBLAS_CALL(name, ...) Check(Library<CublasApi>::Get().name(__VA_ARGS__), #name)

namespace frit::cuda {
namespace {

using Matrix = CublasCall::Matrix;

void Check(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const bool declines =
      status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_ARCH_MISMATCH;
  Throw(status == CUBLAS_STATUS_ALLOC_FAILED ? absl::StatusCode::kResourceExhausted
        : declines                           ? absl::StatusCode::kUnimplemented
                                             : absl::StatusCode::kInternal,
        absl::StrCat(call, " failed: ", Library<CublasApi>::Get().cublasLtGetStatusString(status)));
}

// The current GPU's. It holds no stream, so threads share it.
cublasLtHandle_t Handle() {
  static std::mutex mutex;
  static std::array<cublasLtHandle_t, kMostGpus> handles = {};
  const std::lock_guard lock(mutex);
  cublasLtHandle_t& handle = handles[CurrentGpu()];
  if (handle == nullptr) FRIT_CUBLAS_CALL(cublasLtCreate, &handle);
  return handle;
}

cudaDataType TypeOf(DType dtype) {
  if (IsHalf(dtype)) return dtype == DType::kF16 ? CUDA_R_16F : CUDA_R_16BF;
  return dtype == DType::kF32 ? CUDA_R_32F : CUDA_R_64F;
}

template <typename T>
void Set(cublasLtMatmulDescOpaque_t& desc, cublasLtMatmulDescAttributes_t name, T value) {
  FRIT_CUBLAS_CALL(cublasLtMatmulDescSetAttribute, &desc, name, &value, sizeof(value));
}

template <typename T>
void Set(cublasLtMatrixLayoutOpaque_t& layout, cublasLtMatrixLayoutAttribute_t name, T value) {
  FRIT_CUBLAS_CALL(cublasLtMatrixLayoutSetAttribute, &layout, name, &value, sizeof(value));
}

template <typename T>
void Set(cublasLtMatmulPreferenceOpaque_t& wish, cublasLtMatmulPreferenceAttributes_t name,
         T value) {
  FRIT_CUBLAS_CALL(cublasLtMatmulPreferenceSetAttribute, &wish, name, &value, sizeof(value));
}

const Matrix& AddendOf(const CublasCall& call) { return call.c.buffer < 0 ? call.d : call.c; }

// Made anew for each call, since they hold the bias's address, which differs between contexts.
struct Descriptors {
  Descriptors(const CublasCall& call, const void* bias) {
    const bool is_double = call.dtype == DType::kF64;
    const cublasComputeType_t single = call.allows_tf32 && call.dtype == DType::kF32
                                           ? CUBLAS_COMPUTE_32F_FAST_TF32
                                           : CUBLAS_COMPUTE_32F;
    FRIT_CUBLAS_CALL(cublasLtMatmulDescInit_internal, &operation, sizeof(operation),
                     is_double ? CUBLAS_COMPUTE_64F : single, is_double ? CUDA_R_64F : CUDA_R_32F);
    Set(operation, CUBLASLT_MATMUL_DESC_TRANSA, call.a.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    Set(operation, CUBLASLT_MATMUL_DESC_TRANSB, call.b.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (call.bias.buffer >= 0) {
      Set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
      Set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
          call.applies_gelu ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_BIAS);
    } else if (call.applies_gelu) {
      Set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_GELU);
    }
    for (const auto& [layout, matrix] :
         {std::pair(&a, &call.a), {&b, &call.b}, {&c, &AddendOf(call)}, {&d, &call.d}}) {
      FRIT_CUBLAS_CALL(cublasLtMatrixLayoutInit_internal, layout, sizeof(*layout),
                       TypeOf(call.dtype), matrix->rows, matrix->columns,
                       matrix->leading_dimension);
      if (call.batch.empty()) continue;
      Set(*layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(call.batch.back()));
      Set(*layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix->batch_strides.back());
    }
  }

  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t a;
  cublasLtMatrixLayoutOpaque_t b;
  cublasLtMatrixLayoutOpaque_t c;
  cublasLtMatrixLayoutOpaque_t d;
};

// Of every column of every matrix in the batch.
uint32_t AlignmentOf(const Matrix& matrix, DType dtype) {
  int64_t elements = std::gcd(matrix.offset, matrix.leading_dimension);
  for (int64_t stride : matrix.batch_strides) elements = std::gcd(elements, stride);
  return std::gcd(elements * ByteWidth(dtype), kBufferAlignment);
}

// The best by the library's heuristic, in its order. There is at least one.
std::vector<cublasLtMatmulHeuristicResult_t> Candidates(const CublasCall& call, int most) {
  cublasLtMatmulPreferenceOpaque_t wish;
  FRIT_CUBLAS_CALL(cublasLtMatmulPreferenceInit_internal, &wish, sizeof(wish));
  Set<uint64_t>(wish, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, call.workspace_bytes);
  // The other schemes round a split sum's parts to the result's dtype.
  Set<uint32_t>(wish, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  Set(wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, AlignmentOf(call.a, call.dtype));
  Set(wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, AlignmentOf(call.b, call.dtype));
  Set(wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, AlignmentOf(AddendOf(call), call.dtype));
  Set(wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, AlignmentOf(call.d, call.dtype));
  // The heuristic reads only the alignment of the bias's address.
  alignas(2 * kBufferAlignment) static const std::byte kAligned[2 * kBufferAlignment] = {};
  Descriptors described(call, kAligned + kBufferAlignment);
  std::vector<cublasLtMatmulHeuristicResult_t> best(most);
  int count = 0;
  FRIT_CUBLAS_CALL(cublasLtMatmulAlgoGetHeuristic, Handle(), &described.operation, &described.a,
                   &described.b, &described.c, &described.d, &wish, most, best.data(), &count);
  if (count == 0) Unsupported("cuBLASLt has no algorithm for this product on this GPU");
  best.resize(count);
  return best;
}

Enqueue WithAlgorithm(const CublasCall& call, const cublasLtMatmulAlgo_t& algorithm) {
  return [call, algorithm, handle = Handle()](std::byte* const* buffers, std::byte* workspace,
                                              runtime::Stream& stream) {
    Descriptors described(call, call.bias.buffer < 0 ? nullptr : buffers[call.bias.buffer]);
    const float singles[] = {static_cast<float>(call.alpha), static_cast<float>(call.beta)};
    const bool is_double = call.dtype == DType::kF64;
    const void* alpha = is_double ? static_cast<const void*>(&call.alpha) : &singles[0];
    const void* beta = is_double ? static_cast<const void*>(&call.beta) : &singles[1];
    const int64_t per_call = call.batch.empty() ? 1 : call.batch.back();
    for (int64_t first = 0; first < NumElements(call.batch); first += per_call) {
      const auto address = [&](const Matrix& matrix) {
        int64_t offset = matrix.offset;
        for (int64_t axis = std::ssize(call.batch), rest = first; axis-- > 0;) {
          offset += rest % call.batch[axis] * matrix.batch_strides[axis];
          rest /= call.batch[axis];
        }
        return buffers[matrix.buffer] + offset * ByteWidth(call.dtype);
      };
      FRIT_CUBLAS_CALL(cublasLtMatmul, handle, &described.operation, alpha, address(call.a),
                       &described.a, address(call.b), &described.b, beta, address(AddendOf(call)),
                       &described.c, address(call.d), &described.d, &algorithm, workspace,
                       call.workspace_bytes, NativeStream(stream));
    }
  };
}

std::array<const Matrix*, 5> MatricesOf(const CublasCall& call) {
  return {&call.a, &call.b, &call.c, &call.bias, &call.d};
}

cublasLtMatmulAlgo_t FastestAlgorithm(const CublasCall& call) {
  constexpr int kCandidates = 8;
  constexpr int kRounds = 7;
  // The heuristic's own choice stays unless another is faster by more than the noise.
  constexpr double kMargin = 0.97;
  const auto candidates = Candidates(call, kCandidates);
  if (candidates.size() == 1) return candidates[0].algo;
  const std::shared_ptr<runtime::Device> gpu = GpuDevice(CurrentGpu());
  std::vector<runtime::DeviceMemory> memory = {gpu->Allocate(call.workspace_bytes)};
  const std::unique_ptr<runtime::Stream> stream = gpu->NewStream();
  std::vector<std::byte*> buffers(call.d.buffer + 1);
  for (const Matrix* matrix : MatricesOf(call)) {
    if (matrix->buffer < 0) continue;
    int64_t elements = matrix->offset + matrix->leading_dimension * matrix->columns;
    for (size_t axis = 0; axis < call.batch.size(); ++axis)
      elements += (call.batch[axis] - 1) * matrix->batch_strides[axis];
    const int64_t bytes = elements * ByteWidth(call.dtype);
    buffers[matrix->buffer] = memory.emplace_back(gpu->Allocate(bytes)).get();
    // A small positive number in every dtype. Zeros would let the GPU run at a higher clock.
    stream->Fill(buffers[matrix->buffer], 0x2b, bytes);
  }
  std::vector<double> times(candidates.size(), INFINITY);
  for (int round = 0; round < kRounds; ++round) {
    for (size_t index = 0; index < candidates.size(); ++index) {
      const Enqueue enqueue = WithAlgorithm(call, candidates[index].algo);
      const double time =
          stream
              ->Time(&candidates[index], [&] { enqueue(buffers.data(), memory[0].get(), *stream); })
              .value_or(INFINITY);
      times[index] = std::min(times[index], index == 0 ? kMargin * time : time);
    }
  }
  return candidates[std::ranges::min_element(times) - times.begin()].algo;
}

// Each call is timed once, and alone.
cublasLtMatmulAlgo_t TimedAlgorithm(const CublasCall& call) {
  std::string key =
      absl::StrCat(ModelOf(CurrentGpu()), " ", call.dtype, " ", absl::StrJoin(call.batch, "x"), " ",
                   call.beta != 0, call.applies_gelu, call.allows_tf32, " ", call.workspace_bytes);
  for (const Matrix* matrix : MatricesOf(call)) {
    absl::StrAppend(&key, " ", matrix->rows, "x", matrix->columns,
                    matrix->is_transposed ? "t" : "n", matrix->leading_dimension, ",",
                    absl::StrJoin(matrix->batch_strides, ","), "@",
                    AlignmentOf(*matrix, call.dtype));
  }
  static std::mutex mutex;
  static auto* known = new std::map<std::string, std::string>;
  const std::lock_guard lock(mutex);
  std::string& bytes = (*known)[key];
  if (bytes.empty()) {
    // An algorithm's bytes hold for one version of the library.
    bytes =
        hlir::KernelCache(call.cache_dir)
            .Code(
                key,
                [] {
                  return absl::StrCat("cuBLASLt ", Library<CublasApi>::Get().cublasLtGetVersion());
                },
                [&] {
                  const cublasLtMatmulAlgo_t fastest = FastestAlgorithm(call);
                  return std::string(reinterpret_cast<const char*>(&fastest), sizeof(fastest));
                });
  }
  cublasLtMatmulAlgo_t algorithm{};
  bytes.copy(reinterpret_cast<char*>(&algorithm), sizeof(algorithm));
  return algorithm;
}

}  // namespace

CublasApi CublasApi::Load() {
  const SharedLibrary library = OpenInstalledOfAnyCuda("cuBLAS", "libcublasLt.so.");
  CublasApi api;
  FRIT_CUBLAS_FUNCTIONS(FRIT_LOAD_FUNCTION)
  return api;
}

// Timing is not the default, so that every process gives the same bits.
Enqueue Plan(const CublasCall& call) {
  return WithAlgorithm(call, call.is_timed ? TimedAlgorithm(call) : Candidates(call, 1)[0].algo);
}

}  // namespace frit::cuda
