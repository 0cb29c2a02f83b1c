#pragma once

#include <cstdint>

#include "frit/ir/tensor/dtype.h"
#include "frit/ir/tensor/scalar.h"

// Converts between stored elements and the two wide types that host code computes in. Floats
// round to nearest even and integers wrap. A float that an integer cannot hold, or a NaN, becomes
// the lowest i32 (for i64, the lowest i64) and then wraps, as in PyTorch on x86.
namespace frit {

void LoadElements(DType dtype, const void* from, int64_t count, double* to);
void LoadElements(DType dtype, const void* from, int64_t count, int64_t* to);
void StoreElements(const double* from, int64_t count, DType dtype, void* to);
void StoreElements(const int64_t* from, int64_t count, DType dtype, void* to);

Scalar LoadScalar(DType dtype, const void* from);
void StoreScalar(Scalar value, DType dtype, void* to);

}  // namespace frit
