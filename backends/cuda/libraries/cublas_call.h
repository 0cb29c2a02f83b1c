#pragma once

#include <string>

#include "frit/backends/cuda/libraries/library_kernel.h"

namespace frit::cuda {

// D = gelu(alpha·op(A)·op(B) + beta·C + bias) for column-major matrices, as cuBLASLt defines it.
struct CublasCall {
  // Sizes are as stored, and count elements.
  struct Matrix {
    // Among the kernel's buffers, or -1 if the call lacks this operand.
    int buffer = -1;
    int64_t offset = 0;
    int64_t rows = 0;
    int64_t columns = 0;
    int64_t leading_dimension = 0;
    bool is_transposed = false;
    Ints batch_strides;
  };

  DType dtype = DType::kF32;
  // The library steps along the last axis. Each index of the others is a call of its own.
  Shape batch;
  Matrix a;
  Matrix b;
  Matrix c;
  Matrix bias;
  Matrix d;
  double alpha = 1;
  double beta = 0;
  bool applies_gelu = false;
  bool allows_tf32 = false;
  int64_t workspace_bytes = 0;
  // Whether to choose the algorithm by timing, and where to keep that choice.
  bool is_timed = false;
  std::string cache_dir;
};

// Chooses the algorithm, and so needs the GPU.
Enqueue Plan(const CublasCall& call);

}  // namespace frit::cuda
