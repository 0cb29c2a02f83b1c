#pragma once

#include <string_view>

#include "frit/ir/core/module.h"
#include "frit/runtime/process_group.h"

// Ops that every process of a job runs together. Each takes (x, ranks), where `ranks` is the number
// of processes, and has effects, so that all ranks keep them in one order.
namespace frit::frontend {

// The sum of every rank's x.
inline constexpr std::string_view kAllReduce = "all_reduce";
// x is [ranks, ...], and rank r gets row r of that sum.
inline constexpr std::string_view kReduceScatter = "reduce_scatter";
// [ranks, ...], where row r is rank r's x.
inline constexpr std::string_view kAllGather = "all_gather";
// The x of the rank `root`, which is a third argument.
inline constexpr std::string_view kBroadcast = "broadcast";
inline constexpr std::string_view kCollectives[] = {kAllReduce, kReduceScatter, kAllGather,
                                                    kBroadcast};

// run_failure(after) is an i32 that is 0 unless a check has failed by the time the tensors `after`
// are computed. Only a device goes on after a failure, so only there can it be anything else.
inline constexpr std::string_view kRunFailure = "run_failure";

// Custom calls count too.
bool IsCollective(const Op& op);
// With no buffers. It pins.
runtime::Exchange ExchangeOf(const Op& collective);
inline int64_t RanksOf(const Op& collective) { return collective["ranks"].integer(); }

}  // namespace frit::frontend
