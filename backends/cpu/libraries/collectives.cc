// The CPU's collectives go to the group that the process has joined: MPI's, or torch.distributed's.

#include "frit/frontend/collectives/collectives.h"

#include "frit/backends/collective_calls.h"

namespace frit::cpu {
namespace {

// The group is looked up as it runs, so that one process can compile for many.
backends::CollectiveCall Bind(const Op& op) {
  const int64_t ranks = frontend::RanksOf(op);
  const auto start = [ranks, described = frontend::ExchangeOf(op)](const runtime::Launch& launch) {
    runtime::Exchange exchange = described;
    exchange.from = launch.buffers[0];
    exchange.to = launch.buffers[1];
    runtime::GroupOfSize(ranks).Start(exchange);
  };
  return {start, [ranks](const runtime::Launch& launch) {
            runtime::GroupOfSize(ranks).Finish(launch.buffers[1]);
          }};
}

const bool kRegistered = backends::RegisterCollectives("cpu", "process_group", Bind);

}  // namespace
}  // namespace frit::cpu
