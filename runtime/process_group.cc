#include "frit/runtime/process_group.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <utility>

#include "absl/strings/numbers.h"
#include "frit/ir/error.h"

namespace frit::runtime {
namespace {

std::atomic<ProcessGroup*> joined = nullptr;

class LoneGroup : public ProcessGroup {
 public:
  LoneGroup() : ProcessGroup(0, 1) {}

 private:
  void Begin(const Exchange& exchange) override {
    std::copy_n(exchange.from, exchange.count * ByteWidth(exchange.dtype), exchange.to);
  }
  void Wait(const std::byte*) override {}
};

}  // namespace

template <typename Body>
void ProcessGroup::BreakingOnFailure(const Body& body) {
  if (!is_broken()) {
    const absl::Status status = Guard(body);
    if (!status.ok()) Break(std::string(status.message()));
  }
  if (is_broken()) {
    Throw(absl::StatusCode::kUnavailable,
          absl::StrCat("rank ", rank_, " has lost the other ranks: ", broken_by_));
  }
}

void ProcessGroup::Start(const Exchange& exchange) {
  const int64_t bytes = exchange.count * ByteWidth(exchange.dtype);
  const bool is_divided =
      exchange.kind == Exchange::kReduceScatter || exchange.kind == Exchange::kAllGather;
  ++totals_.exchanges;
  totals_.bytes += is_divided ? bytes * size_ : bytes;
  if (exchange.kind == Exchange::kBroadcast && exchange.root == rank_)
    std::copy_n(exchange.from, bytes, exchange.to);
  BreakingOnFailure([&] { Begin(exchange); });
}

void ProcessGroup::Finish(const std::byte* to) {
  const auto start = std::chrono::steady_clock::now();
  BreakingOnFailure([&] { Wait(to); });
  totals_.waited += std::chrono::steady_clock::now() - start;
}

void ProcessGroup::Run(const Exchange& exchange) {
  Start(exchange);
  Finish(exchange.to);
}

void ProcessGroup::Break(std::string cause) {
  if (is_broken()) return;
  broken_by_ = std::move(cause);
  Abandon();
}

std::chrono::duration<double> RankTimeout() {
  double seconds = 1800;
  const char* text = std::getenv("FRIT_RANK_TIMEOUT");
  Require(text == nullptr || (absl::SimpleAtod(text, &seconds) && seconds > 0 && seconds < 1e9),
          "FRIT_RANK_TIMEOUT must be a number of seconds, not '", text ? text : "", "'");
  return std::chrono::duration<double>(seconds);
}

void JoinGroup(std::unique_ptr<ProcessGroup> group) {
  Require(joined == nullptr, "this process has joined other ranks already");
  joined = group.release();
}

ProcessGroup* JoinedGroup() { return joined; }

ProcessGroup& GroupOfSize(int64_t size) {
  thread_local LoneGroup alone;
  if (size == 1) return alone;
  ProcessGroup* group = joined;
  Require(group != nullptr && group->size() == size, "the program is for ", size,
          " ranks, and this process is ",
          group == nullptr ? "alone" : absl::StrCat("one of ", group->size()));
  return *group;
}

}  // namespace frit::runtime
