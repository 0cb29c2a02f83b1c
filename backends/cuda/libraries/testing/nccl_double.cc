// A double of NCCL, whose ranks meet through the group that the process has joined.

#include <cstring>

#include "frit/backends/cuda/driver/host_driver.h"
#include "frit/backends/cuda/libraries/nccl.h"
#include "frit/runtime/process_group.h"

namespace frit::cuda {
namespace {

using runtime::Exchange;

constexpr int kInvalidArgument = 4;
constexpr NcclApi::UniqueId kFirstRanksId = {"from rank 0"};

int Enqueue(Exchange::Kind kind, const void* from, void* to, size_t count, NcclApi::Type type,
            int root, NcclApi::Communicator ranks, CUstream stream) {
  const DType dtype = type == NcclApi::kFloat32   ? DType::kF32
                      : type == NcclApi::kFloat64 ? DType::kF64
                      : type == NcclApi::kInt32   ? DType::kI32
                      : type == NcclApi::kInt64   ? DType::kI64
                                                  : DType::kU8;
  const Exchange exchange{kind,
                          dtype,
                          static_cast<int64_t>(count),
                          static_cast<const std::byte*>(from),
                          static_cast<std::byte*>(to),
                          root};
  const auto run = [=] { static_cast<runtime::ProcessGroup*>(ranks)->Run(exchange); };
  return EnqueueOnHost(stream, run) == CUDA_SUCCESS ? 0 : kInvalidArgument;
}

template <Exchange::Kind kKind>
int Sum(const void* from, void* to, size_t count, NcclApi::Type type, int combine,
        NcclApi::Communicator ranks, CUstream stream) {
  return combine == NcclApi::kSum ? Enqueue(kKind, from, to, count, type, 0, ranks, stream)
                                  : kInvalidArgument;
}

const NcclApi kDouble = {
    .ncclGetErrorString = [](int) { return "invalid argument"; },
    .ncclGetUniqueId =
        [](NcclApi::UniqueId* id) {
          *id = kFirstRanksId;
          return 0;
        },
    .ncclCommInitRank =
        [](NcclApi::Communicator* communicator, int ranks, NcclApi::UniqueId id, int rank) {
          runtime::ProcessGroup& group = runtime::GroupOfSize(ranks);
          *communicator = &group;
          const bool is_right = rank == group.rank() && CurrentHostGpu() >= 0 &&
                                std::memcmp(id.bytes, kFirstRanksId.bytes, sizeof(id)) == 0;
          return is_right ? 0 : kInvalidArgument;
        },
    .ncclAllReduce = Sum<Exchange::kAllReduce>,
    .ncclReduceScatter = Sum<Exchange::kReduceScatter>,
    .ncclBroadcast =
        [](const void* from, void* to, size_t count, NcclApi::Type type, int root,
           NcclApi::Communicator ranks, CUstream stream) {
          return Enqueue(Exchange::kBroadcast, from, to, count, type, root, ranks, stream);
        },
    .ncclAllGather =
        [](const void* from, void* to, size_t count, NcclApi::Type type,
           NcclApi::Communicator ranks, CUstream stream) {
          return Enqueue(Exchange::kAllGather, from, to, count, type, 0, ranks, stream);
        }};

const bool kReplaced = (Library<NcclApi>::Replace(&kDouble), true);

}  // namespace
}  // namespace frit::cuda
