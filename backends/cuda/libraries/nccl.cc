// Collectives on a GPU. They run on a stream of their own, beside the kernels that follow them.

#include "frit/backends/cuda/libraries/nccl.h"

#include <map>
#include <mutex>
#include <utility>

#include "frit/backends/collective_calls.h"
#include "frit/backends/cuda/driver/device.h"
#include "frit/backends/cuda/driver/driver.h"
#include "frit/frontend/collectives/collectives.h"
#include "frit/ir/error.h"

namespace frit::cuda {
namespace {

using runtime::Exchange;

const NcclApi& Nccl() { return Library<NcclApi>::Get(); }

void CheckNccl(int result) {
  if (result != 0)
    Throw(absl::StatusCode::kInternal,
          absl::StrCat("NCCL failed: ", Nccl().ncclGetErrorString(result)));
}

NcclApi::Type TypeOf(DType dtype) {
  static const std::map<DType, NcclApi::Type> kTypes = {{DType::kF32, NcclApi::kFloat32},
                                                        {DType::kF64, NcclApi::kFloat64},
                                                        {DType::kU8, NcclApi::kUint8},
                                                        {DType::kI32, NcclApi::kInt32},
                                                        {DType::kI64, NcclApi::kInt64}};
  return kTypes.at(dtype);
}

// The current GPU's link to those of the other ranks. It lasts as long as the process, since
// destroying a communicator waits for ranks that may be gone.
class Link {
 public:
  static Link& For(int64_t ranks) {
    static std::mutex mutex;
    static auto* links = new std::map<std::pair<int, int64_t>, Link>;
    const std::lock_guard lock(mutex);
    return links->try_emplace({CurrentGpu(), ranks}, runtime::GroupOfSize(ranks)).first->second;
  }

  explicit Link(runtime::ProcessGroup& group) {
    NcclApi::UniqueId own = {};
    NcclApi::UniqueId first = {};
    if (group.rank() == 0) CheckNccl(Nccl().ncclGetUniqueId(&own));
    group.Run({Exchange::kBroadcast, DType::kU8, sizeof(own), reinterpret_cast<std::byte*>(&own),
               reinterpret_cast<std::byte*>(&first)});
    CheckNccl(Nccl().ncclCommInitRank(&communicator_, group.size(), first, group.rank()));
    FRIT_CUDA_CALL(cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
  }

  void Start(const Exchange& exchange, CUstream kernels) {
    const std::lock_guard lock(mutex_);
    const auto [kind, dtype, count, from, to, root] = exchange;
    CUevent& event = events_[to];
    if (event == nullptr) FRIT_CUDA_CALL(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
    FRIT_CUDA_CALL(cuEventRecordWithFlags, event, kernels, 0);
    FRIT_CUDA_CALL(cuStreamWaitEvent, stream_, event, 0);
    const NcclApi& api = Nccl();
    if (kind == Exchange::kAllGather) {
      CheckNccl(api.ncclAllGather(from, to, count, TypeOf(dtype), communicator_, stream_));
    } else if (kind == Exchange::kBroadcast) {
      CheckNccl(api.ncclBroadcast(from, to, count, TypeOf(dtype), root, communicator_, stream_));
    } else {
      const auto sum = kind == Exchange::kAllReduce ? api.ncclAllReduce : api.ncclReduceScatter;
      CheckNccl(sum(from, to, count, TypeOf(dtype), NcclApi::kSum, communicator_, stream_));
    }
    FRIT_CUDA_CALL(cuEventRecordWithFlags, event, stream_, 0);
  }

  void Finish(const std::byte* to, CUstream kernels) {
    const std::lock_guard lock(mutex_);
    CUevent event = events_.extract(to).mapped();
    FRIT_CUDA_CALL(cuStreamWaitEvent, kernels, event, 0);
    FRIT_CUDA_CALL(cuEventDestroy, event);
  }

 private:
  NcclApi::Communicator communicator_ = nullptr;
  CUstream stream_ = nullptr;
  std::mutex mutex_;
  // For each exchange under way, by its result.
  std::map<const std::byte*, CUevent> events_;
};

backends::CollectiveCall Bind(const Op& op) {
  const int64_t ranks = frontend::RanksOf(op);
  const auto start = [ranks, described = frontend::ExchangeOf(op)](const runtime::Launch& launch) {
    Exchange exchange = described;
    exchange.from = launch.buffers[0];
    exchange.to = launch.buffers[1];
    Link::For(ranks).Start(exchange, NativeStream(launch.stream));
  };
  return {start, [ranks](const runtime::Launch& launch) {
            Link::For(ranks).Finish(launch.buffers[1], NativeStream(launch.stream));
          }};
}

const bool kRegistered = backends::RegisterCollectives("cuda", "nccl", Bind);

}  // namespace

NcclApi NcclApi::Load() {
  const SharedLibrary library("NCCL", "libnccl.so.2");
  NcclApi api;
  FRIT_LOAD_FUNCTION(ncclGetErrorString)
  FRIT_LOAD_FUNCTION(ncclGetUniqueId)
  FRIT_LOAD_FUNCTION(ncclCommInitRank)
  FRIT_LOAD_FUNCTION(ncclAllReduce)
  FRIT_LOAD_FUNCTION(ncclReduceScatter)
  FRIT_LOAD_FUNCTION(ncclBroadcast)
  FRIT_LOAD_FUNCTION(ncclAllGather)
  return api;
}

}  // namespace frit::cuda
