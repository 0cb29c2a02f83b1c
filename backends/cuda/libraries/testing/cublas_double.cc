// cuBLASLt on the host, by its documentation. It refuses what the library is documented to refuse.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <numbers>

#include "frit/backends/cuda/driver/host_driver.h"
#include "frit/backends/cuda/libraries/cublas.h"
#include "frit/backends/cuda/libraries/testing/doubles.h"
#include "frit/ir/tensor/elements.h"

namespace frit::cuda {
namespace {

// Each lives in the caller's opaque struct.
struct Layout {
  DType dtype;
  int64_t rows;
  int64_t columns;
  int64_t leading_dimension;
  int32_t batch_count = 1;
  int64_t batch_stride = 0;
};

struct Operation {
  cublasComputeType_t compute_type;
  cudaDataType scale_type;
  cublasOperation_t transpose_a = CUBLAS_OP_N;
  cublasOperation_t transpose_b = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const std::byte* bias = nullptr;
};

// The heuristic's answer is the preference itself, so that a call can be held to it.
struct Preference {
  uint64_t workspace_bytes = 0;
  uint32_t reduction_schemes = CUBLASLT_REDUCTION_SCHEME_MASK;
  uint32_t alignments[4] = {256, 256, 256, 256};
};

template <typename T>
T& As(void* opaque) {
  return *static_cast<T*>(opaque);
}

template <typename T>
cublasStatus_t Assign(T& field, const void* value, size_t size) {
  if (size != sizeof(T)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(static_cast<void*>(&field), value, size);
  return CUBLAS_STATUS_SUCCESS;
}

struct Matrix {
  Layout layout;
  const void* data;
  bool is_transposed = false;

  int64_t rows() const { return is_transposed ? layout.columns : layout.rows; }
  int64_t columns() const { return is_transposed ? layout.rows : layout.columns; }
  std::byte* Address(int64_t batch, int64_t row, int64_t column) const {
    if (is_transposed) std::swap(row, column);
    const int64_t position = batch * layout.batch_stride + column * layout.leading_dimension + row;
    return static_cast<std::byte*>(const_cast<void*>(data)) + position * ByteWidth(layout.dtype);
  }
  // Row by row.
  std::vector<double> Load(int64_t batch) const {
    std::vector<double> values(rows() * columns());
    for (int64_t index = 0; index < std::ssize(values); ++index) {
      LoadElements(layout.dtype, Address(batch, index / columns(), index % columns()), 1,
                   &values[index]);
    }
    return values;
  }
  bool IsAligned(uint32_t bytes) const {
    const int64_t gaps = (layout.leading_dimension | layout.batch_stride) * ByteWidth(layout.dtype);
    return (reinterpret_cast<uintptr_t>(data) | gaps) % bytes == 0;
  }
};

double TanhGelu(double x) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

void Multiply(const Operation& operation, double alpha, double beta, const Matrix& a,
              const Matrix& b, const Matrix& c, const Matrix& d) {
  const DType dtype = d.layout.dtype;
  const int64_t depth = a.columns();
  const int64_t columns = d.columns();
  for (int64_t batch = 0; batch < d.layout.batch_count; ++batch) {
    std::vector<double> left = a.Load(batch);
    std::vector<double> right = b.Load(batch);
    if (operation.compute_type == CUBLAS_COMPUTE_32F_FAST_TF32) {
      RoundToTf32(left);
      RoundToTf32(right);
    }
    const std::vector<double> addend = c.Load(batch);
    for (int64_t row = 0; row < d.rows(); ++row) {
      for (int64_t column = 0; column < columns; ++column) {
        double sum = 0;
        for (int64_t k = 0; k < depth; ++k)
          sum += left[row * depth + k] * right[k * columns + column];
        sum = alpha * sum + (beta == 0 ? 0 : beta * addend[row * columns + column]);
        if ((operation.epilogue & CUBLASLT_EPILOGUE_BIAS) != 0) {
          sum += LoadScalar(dtype, operation.bias + row * ByteWidth(dtype)).AsDouble();
        }
        if ((operation.epilogue & CUBLASLT_EPILOGUE_RELU) != 0) sum = std::fmax(sum, 0);
        if ((operation.epilogue & CUBLASLT_EPILOGUE_GELU) != 0) sum = TanhGelu(sum);
        StoreElements(&sum, 1, dtype, d.Address(batch, row, column));
      }
    }
  }
}

cublasLtHandle_t HandleOf(int gpu) {
  static std::byte handles[kMostGpus];
  return reinterpret_cast<cublasLtHandle_t>(&handles[gpu]);
}

cublasStatus_t Matmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t desc, const void* alpha,
                      const void* a_data, cublasLtMatrixLayout_t a_layout, const void* b_data,
                      cublasLtMatrixLayout_t b_layout, const void* beta, const void* c_data,
                      cublasLtMatrixLayout_t c_layout, void* d_data,
                      cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algorithm,
                      void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  const auto operation = As<Operation>(desc);
  const Matrix a{As<Layout>(a_layout), a_data, operation.transpose_a == CUBLAS_OP_T};
  const Matrix b{As<Layout>(b_layout), b_data, operation.transpose_b == CUBLAS_OP_T};
  const Matrix c{As<Layout>(c_layout), c_data};
  const Matrix d{As<Layout>(d_layout), d_data};
  const auto wish = As<Preference>(const_cast<cublasLtMatmulAlgo_t*>(algorithm));
  const bool is_double = d.layout.dtype == DType::kF64;
  bool is_valid = a.columns() == b.rows() && a.rows() == d.rows() && b.columns() == d.columns() &&
                  c.rows() == d.rows() && c.columns() == d.columns() &&
                  is_double == (operation.compute_type == CUBLAS_COMPUTE_64F) &&
                  is_double == (operation.scale_type == CUDA_R_64F) &&
                  reinterpret_cast<uintptr_t>(workspace) % 256 == 0 &&
                  workspace_bytes >= wish.workspace_bytes;
  const uint32_t* alignment = wish.alignments;
  for (const Matrix* matrix : {&a, &b, &c, &d}) {
    const Layout& layout = matrix->layout;
    is_valid &= layout.leading_dimension >= layout.rows && layout.dtype == d.layout.dtype &&
                layout.batch_count == d.layout.batch_count && matrix->IsAligned(*alignment++);
  }
  if (!is_valid || handle != HandleOf(CurrentHostGpu())) return CUBLAS_STATUS_INVALID_VALUE;
  ++library_doubles.matmuls;
  const DType scale_type = is_double ? DType::kF64 : DType::kF32;
  const CUresult enqueued =
      EnqueueOnHost(stream, [=, alpha = LoadScalar(scale_type, alpha).AsDouble(),
                             beta = LoadScalar(scale_type, beta).AsDouble()] {
        std::memset(workspace, 0xff, workspace_bytes);
        Multiply(operation, alpha, beta, a, b, c, d);
      });
  return enqueued == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

void AddSetters(CublasApi& api) {
  api.cublasLtMatrixLayoutSetAttribute = [](auto layout, auto name, const void* value,
                                            size_t size) {
    if (name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)
      return Assign(As<Layout>(layout).batch_count, value, size);
    if (name != CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET) return CUBLAS_STATUS_NOT_SUPPORTED;
    return Assign(As<Layout>(layout).batch_stride, value, size);
  };
  api.cublasLtMatmulDescSetAttribute = [](auto desc, auto name, const void* value, size_t size) {
    auto& operation = As<Operation>(desc);
    if (name == CUBLASLT_MATMUL_DESC_TRANSA) return Assign(operation.transpose_a, value, size);
    if (name == CUBLASLT_MATMUL_DESC_TRANSB) return Assign(operation.transpose_b, value, size);
    if (name == CUBLASLT_MATMUL_DESC_EPILOGUE) return Assign(operation.epilogue, value, size);
    if (name == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return Assign(operation.bias, value, size);
    return CUBLAS_STATUS_NOT_SUPPORTED;
  };
  api.cublasLtMatmulPreferenceSetAttribute = [](auto desc, auto name, const void* value,
                                                size_t size) {
    auto& wish = As<Preference>(desc);
    if (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
      return Assign(wish.workspace_bytes, value, size);
    if (name == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
      return Assign(wish.reduction_schemes, value, size);
    const unsigned matrix = name - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    return matrix < 4 ? Assign(wish.alignments[matrix], value, size) : CUBLAS_STATUS_NOT_SUPPORTED;
  };
}

const CublasApi kDouble = [] {
  CublasApi api;
  api.cublasLtCreate = [](cublasLtHandle_t* handle) {
    return *handle = HandleOf(CurrentHostGpu()), CUBLAS_STATUS_SUCCESS;
  };
  api.cublasLtGetVersion = [] { return size_t{0}; };
  api.cublasLtGetStatusString = [](cublasStatus_t) { return "refused by cuBLASLt's double"; };
  api.cublasLtMatrixLayoutInit_internal = [](auto layout, size_t, cudaDataType type, uint64_t rows,
                                             uint64_t columns, int64_t leading_dimension) {
    const std::map<cudaDataType, DType> dtypes = {{CUDA_R_16F, DType::kF16},
                                                  {CUDA_R_16BF, DType::kBF16},
                                                  {CUDA_R_32F, DType::kF32},
                                                  {CUDA_R_64F, DType::kF64}};
    new (layout) Layout{dtypes.at(type), static_cast<int64_t>(rows), static_cast<int64_t>(columns),
                        leading_dimension};
    return CUBLAS_STATUS_SUCCESS;
  };
  api.cublasLtMatmulDescInit_internal = [](auto desc, size_t, auto compute_type, auto scale_type) {
    new (desc) Operation{compute_type, scale_type};
    return CUBLAS_STATUS_SUCCESS;
  };
  api.cublasLtMatmulPreferenceInit_internal = [](auto wish, size_t) {
    new (wish) Preference;
    return CUBLAS_STATUS_SUCCESS;
  };
  api.cublasLtMatmulAlgoGetHeuristic = [](auto, auto, auto a, auto, auto, auto, auto wish, int most,
                                          cublasLtMatmulHeuristicResult_t* results, int* count) {
    if (library_doubles.decline ||
        (As<Layout>(a).dtype == DType::kBF16 && HostCapability(CurrentHostGpu()) < 80)) {
      return CUBLAS_STATUS_NOT_SUPPORTED;
    }
    *count = std::min(most, 3);
    for (int index = 0; index < *count; ++index)
      new (&results[index].algo) Preference(As<Preference>(wish));
    return CUBLAS_STATUS_SUCCESS;
  };
  api.cublasLtMatmul = Matmul;
  AddSetters(api);
  return api;
}();

const bool kReplaced = (Library<CublasApi>::Replace(&kDouble), true);

}  // namespace
}  // namespace frit::cuda
