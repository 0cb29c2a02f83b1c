#pragma once

#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "frit/runtime/process_group.h"
#include "frit/training/ranks.h"

// Keeps ranks in step. Each run of exchanges starts with `Agree`, so a rank that has failed, has
// ended or is doing something else gives the others an error, and not a hang. Errors are thrown.
namespace frit::training {

// `task` is what this rank is about to do, such as "takes a step". If a rank's status is a failure,
// all throw the first. Returns whether any rank raises the flag. One rank only throws its status.
bool Agree(Rank rank, std::string_view task, const absl::Status& status = {}, bool flag = false);

// Whether `Agree` threw this on every rank, so that one of them can report it for all.
bool IsKnownToAllRanks(const absl::Status& status);

// The sum of a tensor that `runtime::Exchange` can sum, rank 0's tensor, and [ranks, ...] of all.
Tensor SumOverRanks(Rank rank, const Tensor& own);
Tensor FromFirstRank(Rank rank, const Tensor& own);
Tensor FromEachRank(Rank rank, const Tensor& own);

// For an engine other than MPI. Its owner calls `LeaveRanks` before the engine goes.
Rank JoinRanks(std::unique_ptr<runtime::ProcessGroup> group);
// Waits until every rank has called it. It throws nothing, and returns whether they all did.
bool LeaveRanks();

// What a launcher says of the ranks on this machine. Without one it is 0 of 1.
Rank LocalRank();
// A thread for each of this rank's share of the processors.
int ThreadsForRank();

}  // namespace frit::training
