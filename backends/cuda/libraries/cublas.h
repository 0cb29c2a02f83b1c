#pragma once

#include <cublasLt.h>

#include "frit/backends/cuda/driver/library.h"

#define FRIT_CUBLAS_FUNCTIONS(X)           \
  X(cublasLtCreate)                        \
  X(cublasLtGetStatusString)               \
  X(cublasLtGetVersion)                    \
  X(cublasLtMatmul)                        \
  X(cublasLtMatmulAlgoGetHeuristic)        \
  X(cublasLtMatmulDescInit_internal)       \
  X(cublasLtMatmulDescSetAttribute)        \
  X(cublasLtMatmulPreferenceInit_internal) \
  X(cublasLtMatmulPreferenceSetAttribute)  \
  X(cublasLtMatrixLayoutInit_internal)     \
  X(cublasLtMatrixLayoutSetAttribute)

namespace frit::cuda {

struct CublasApi {
  FRIT_CUBLAS_FUNCTIONS(FRIT_DECLARE_FUNCTION)
  static CublasApi Load();
};

}  // namespace frit::cuda
