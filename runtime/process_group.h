#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "frit/ir/tensor/dtype.h"

// The processes that run one job together. Errors are thrown.
namespace frit::runtime {

// One rank's part in a collective. The two buffers do not overlap.
struct Exchange {
  enum Kind : uint8_t { kAllReduce, kReduceScatter, kAllGather, kBroadcast };
  Kind kind = kAllReduce;
  // f32, f64, i32 or i64 for a sum, and otherwise u8.
  DType dtype = DType::kU8;
  // The elements of the smaller buffer.
  int64_t count = 0;
  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  int root = 0;
};

// Exchanges host memory through an engine such as MPI. Every rank starts the same exchanges in the
// same order, and one thread at a time uses the group.
class ProcessGroup {
 public:
  ProcessGroup(int rank, int size) : rank_(rank), size_(size) {}
  virtual ~ProcessGroup() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }

  // The buffers are the group's until `Finish` has been called with `exchange.to`.
  void Start(const Exchange& exchange);
  void Finish(const std::byte* to);
  void Run(const Exchange& exchange);

  // For when the ranks are no longer in step. Every later exchange fails with this cause.
  void Break(std::string cause);
  bool is_broken() const { return !broken_by_.empty(); }

  struct Totals {
    int64_t exchanges = 0;
    // Of each exchange's larger buffer.
    int64_t bytes = 0;
    std::chrono::duration<double> waited{};
  };
  const Totals& totals() const { return totals_; }

 protected:
  // A broadcast's root has its data in `to` already.
  virtual void Begin(const Exchange& exchange) = 0;
  // Fails after `RankTimeout`.
  virtual void Wait(const std::byte* to) = 0;
  // No buffer may be touched after this.
  virtual void Abandon() {}

 private:
  template <typename Body>
  void BreakingOnFailure(const Body& body);

  const int rank_;
  const int size_;
  Totals totals_;
  std::string broken_by_;
};

// How long a rank waits for the others: $FRIT_RANK_TIMEOUT seconds, or half an hour.
std::chrono::duration<double> RankTimeout();

// A process joins one group, for good.
void JoinGroup(std::unique_ptr<ProcessGroup> group);
// Null if it has joined none.
ProcessGroup* JoinedGroup();
// The joined group, which must have this size. For 1 it is a group of this process alone.
ProcessGroup& GroupOfSize(int64_t size);

}  // namespace frit::runtime
