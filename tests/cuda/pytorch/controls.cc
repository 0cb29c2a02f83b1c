// What Python's tests may ask of the doubles, through ctypes.

#include "frit/backends/cuda/driver/host_driver.h"
#include "frit/backends/cuda/libraries/testing/doubles.h"

namespace frit::cuda {

extern "C" {

void FritTestFinishWork() { FinishWorkOnHost(); }
int64_t FritTestCudnnGraphs() { return library_doubles.cudnn_graphs; }
int64_t FritTestWaits() { return HostDriverCounts().waits; }
int64_t FritTestAllocatedBytes() { return HostDriverCounts().allocated_bytes; }
int64_t FritTestTransferredBytes() { return HostDriverCounts().transferred_bytes; }

CUstream FritTestNewStream(int ordinal) {
  const GpuScope scope(ordinal);
  CUstream stream = nullptr;
  FRIT_CUDA_CALL(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return stream;
}

// Runs only that stream's work, and what it waits for.
void FritTestFinishStream(int ordinal, CUstream stream) {
  const GpuScope scope(ordinal);
  FRIT_CUDA_CALL(cuStreamSynchronize, stream);
  --HostDriverCounts().waits;
}
}

}  // namespace frit::cuda
