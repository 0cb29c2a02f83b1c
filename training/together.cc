#include "frit/training/together.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <initializer_list>
#include <optional>
#include <vector>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "frit/ir/error.h"
#include "frit/runtime/mpi_group.h"
#include "frit/runtime/thread_pool.h"

namespace frit::training {
namespace {

using runtime::Exchange;

constexpr std::string_view kLeaving = "has ended";
constexpr std::string_view kKnownToAll = "frit/known_to_all_ranks";

struct Report {
  absl::StatusCode code;
  bool flag;
  // The task, or the failure's message. It ends in a zero.
  char text[1000];
};

Tensor Exchanged(Rank rank, Exchange::Kind kind, const Tensor& own) {
  TensorType type = own.type();
  if (kind == Exchange::kAllGather) type.shape.insert(type.shape.begin(), rank.count);
  Tensor result(type);
  const bool sums = kind == Exchange::kAllReduce;
  if (own.num_bytes() == 0) return result;
  runtime::GroupOfSize(rank.count)
      .Run({kind, sums ? own.dtype() : DType::kU8,
            sums ? own.type().num_elements() : own.num_bytes(), own.data(), result.data()});
  return result;
}

std::vector<Report> ReportsOfAll(Rank rank, std::string_view task, const absl::Status& status,
                                 bool flag) {
  Report own{status.code(), flag, {}};
  (status.ok() ? task : status.message()).copy(own.text, sizeof(own.text) - 1);
  std::vector<Report> reports(rank.count);
  runtime::GroupOfSize(rank.count)
      .Run({Exchange::kAllGather, DType::kU8, sizeof(own), reinterpret_cast<std::byte*>(&own),
            reinterpret_cast<std::byte*>(reports.data())});
  return reports;
}

[[noreturn]] void ThrowOnAll(absl::StatusCode code, const std::string& message) {
  absl::Status status(code, message);
  status.SetPayload(kKnownToAll, absl::Cord());
  throw Error(status);
}

// The first of these variables that holds a number.
std::optional<int> FromLauncher(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    int number = 0;
    const char* text = std::getenv(name);
    if (text != nullptr && absl::SimpleAtoi(text, &number)) return number;
  }
  return std::nullopt;
}

Rank RankOf(const runtime::ProcessGroup& group) { return {group.rank(), group.size()}; }

// A forked child inherits what is to run at exit, and is no rank.
pid_t joined_in = 0;

}  // namespace

bool Agree(Rank rank, std::string_view task, const absl::Status& status, bool flag) {
  if (rank.count == 1) {
    OrThrow(status);
    return flag;
  }
  const std::vector<Report> reports = ReportsOfAll(rank, task, status, flag);
  for (const Report& report : reports) {
    if (report.code == absl::StatusCode::kOk) continue;
    ThrowOnAll(report.code, absl::StrCat("rank ", &report - reports.data(), ": ", report.text));
  }
  for (const Report& report : reports) {
    if (std::string_view(report.text) == reports[0].text) continue;
    ThrowOnAll(absl::StatusCode::kFailedPrecondition,
               absl::StrCat("the ranks are out of step: rank 0 ", reports[0].text, ", and rank ",
                            &report - reports.data(), " ", report.text));
  }
  return std::ranges::any_of(reports, &Report::flag);
}

bool IsKnownToAllRanks(const absl::Status& status) {
  return status.GetPayload(kKnownToAll).has_value();
}

Tensor SumOverRanks(Rank rank, const Tensor& own) {
  return Exchanged(rank, Exchange::kAllReduce, own);
}
Tensor FromFirstRank(Rank rank, const Tensor& own) {
  return Exchanged(rank, Exchange::kBroadcast, own);
}
Tensor FromEachRank(Rank rank, const Tensor& own) {
  return Exchanged(rank, Exchange::kAllGather, own);
}

Rank JoinRanks(std::unique_ptr<runtime::ProcessGroup> group) {
  const Rank rank = RankOf(*group);
  runtime::JoinGroup(std::move(group));
  joined_in = getpid();
  return rank;
}

absl::StatusOr<Rank> JoinRanks() {
  return Guard([]() -> Rank {
    if (const runtime::ProcessGroup* group = runtime::JoinedGroup()) return RankOf(*group);
    const int launched = FromLauncher({"PMI_SIZE", "OMPI_COMM_WORLD_SIZE"}).value_or(1);
    if (launched <= 1) {
      Require(FromLauncher({"WORLD_SIZE"}).value_or(1) <= 1 || !FromLauncher({"RANK"}),
              "torchrun's ranks are joined through PyTorch, so use frit.Trainer in a script, or "
              "start this with mpirun");
      return {};
    }
    std::unique_ptr<runtime::ProcessGroup> group = runtime::StartMpi();
    Require(group->size() == launched, "the launcher has started ", launched,
            " ranks, but the MPI library sees ", group->size(), ": use that library's own mpirun");
    std::atexit([] {
      if (LeaveRanks()) Guard(runtime::FinishMpi).IgnoreError();
    });
    return JoinRanks(std::move(group));
  });
}

bool LeaveRanks() {
  if (getpid() != joined_in) return false;
  runtime::ProcessGroup& group = *runtime::JoinedGroup();
  const auto is_leaving = [](const Report& report) { return report.text == kLeaving; };
  return Guard([&] {
           while (
               !std::ranges::all_of(ReportsOfAll(RankOf(group), kLeaving, {}, false), is_leaving))
             continue;
           group.Break("they have all ended");
         })
      .ok();
}

Rank LocalRank() {
  return {FromLauncher({"MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "LOCAL_RANK"}).value_or(0),
          std::max(
              1, FromLauncher({"MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "LOCAL_WORLD_SIZE"})
                     .value_or(1))};
}

int ThreadsForRank() {
  // The launcher may have given each rank processors of its own already.
  cpu_set_t own_set;
  cpu_set_t launchers;
  const bool is_bound = sched_getaffinity(0, sizeof(own_set), &own_set) == 0 &&
                        sched_getaffinity(getppid(), sizeof(launchers), &launchers) == 0 &&
                        CPU_COUNT(&own_set) < CPU_COUNT(&launchers);
  const int own = runtime::DefaultThreadCount();
  return is_bound ? own : std::max(1, own / LocalRank().count);
}

}  // namespace frit::training
