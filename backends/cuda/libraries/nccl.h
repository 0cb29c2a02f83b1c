#pragma once

#include <cuda.h>

#include <cstddef>

#include "frit/backends/cuda/driver/library.h"

// The part of NCCL 2's interface that Frit calls. A toolkit need not have NCCL's header, so it is
// declared here, and a test holds it to that header.
namespace frit::cuda {

struct NcclApi {
  struct UniqueId {
    char bytes[128];
  };
  using Communicator = void*;
  enum Type : int { kUint8 = 1, kInt32 = 2, kInt64 = 4, kFloat32 = 7, kFloat64 = 8 };
  static constexpr int kSum = 0;
  // (from, to, count, type, the way to combine or the root, communicator, stream)
  using Collective = int (*)(const void*, void*, size_t, Type, int, Communicator, CUstream);

  const char* (*ncclGetErrorString)(int) = nullptr;
  int (*ncclGetUniqueId)(UniqueId*) = nullptr;
  int (*ncclCommInitRank)(Communicator*, int ranks, UniqueId, int rank) = nullptr;
  Collective ncclAllReduce = nullptr;
  Collective ncclReduceScatter = nullptr;
  Collective ncclBroadcast = nullptr;
  int (*ncclAllGather)(const void*, void*, size_t, Type, Communicator, CUstream) = nullptr;

  static NcclApi Load();
};

}  // namespace frit::cuda
