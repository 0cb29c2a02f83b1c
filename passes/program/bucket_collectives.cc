// Each exchange has a latency, so neighbouring small ones become one. A bucket starts where its
// last member did, and so still runs beside the rest of a backward pass.

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "frit/frontend/collectives/collectives.h"
#include "frit/passes/support.h"

namespace frit::passes {
namespace {

// A network takes milliseconds over this much, beside which its latency is small. A larger bucket
// would start later, and leave more to wait for after the last gradient.
constexpr int64_t kBucketBytes = 4 << 20;

int64_t BytesOf(const Op& op) {
  return std::max(op.operand(0).type().num_bytes(), op.result().type().num_bytes());
}

bool CanJoin(const Op& op, const Op& first) {
  return &op.def() == &first.def() && op.result().dtype() == first.result().dtype() &&
         std::ranges::equal(std::span(op.arguments()).subspan(1),
                            std::span(first.arguments()).subspan(1));
}

// With a row for each rank, if the tensor has that.
Value Flattened(Value x, bool has_rows) {
  return has_rows ? Reshape(x, {x.dim(0), x.numel() / x.dim(0)}) : Reshape(x, {x.numel()});
}

using Bucket = std::vector<Op*>;

std::vector<Bucket> BucketsOf(const Block& block) {
  std::vector<Bucket> buckets(1);
  int64_t bytes = 0;
  const auto close = [&] {
    if (!buckets.back().empty()) buckets.emplace_back();
    bytes = 0;
  };
  for (Op* op : block.ops()) {
    const auto is_open = [&](Value x) {
      return std::ranges::count(buckets.back(), x.producer()) > 0;
    };
    if (!buckets.back().empty() && std::ranges::any_of(op->operands(), is_open)) close();
    if (!frontend::IsCollective(*op) || op->is_custom_call() || !op->operand(0).is_static()) {
      if (op->HasWithin(kHasEffects) && !op->Is(kAssign)) close();
      continue;
    }
    // Copying a large tensor into a bucket would cost more than an exchange of its own.
    if (BytesOf(*op) >= kBucketBytes || (bytes > 0 && !CanJoin(*op, *buckets.back()[0]))) close();
    buckets.back().push_back(op);
    bytes += std::max<int64_t>(BytesOf(*op), 1);
    if (bytes >= kBucketBytes) close();
  }
  return buckets;
}

bool MergeIn(Block& block) {
  absl::flat_hash_map<const Op*, size_t> positions;
  for (const Op* op : block.ops()) positions.emplace(op, positions.size());
  positions.emplace(&block.return_op(), positions.size());
  bool changed = false;
  for (const Bucket& bucket : BucketsOf(block)) {
    if (bucket.size() < 2) continue;
    Op& last = *bucket.back();
    const InsertionScope at_last(last);
    Values pieces;
    for (const Op* op : bucket)
      pieces.push_back(Flattened(op->operand(0), op->Is(frontend::kReduceScatter)));
    const Value merged = Recreate(last, {Concat(pieces, -1)}, block.module()).result();
    Size start = 0;
    for (size_t index = 0; index < bucket.size(); ++index) {
      Op& op = *bucket[index];
      // Just before its first use, so that nothing waits for the exchange sooner.
      Op* user = &block.return_op();
      for (Op* each : op.result().users()) {
        if (positions.at(each) < positions.at(user)) user = each;
      }
      const InsertionScope at_user(*user);
      const Size count = pieces[index].dim(-1);
      op.result().ReplaceAllUsesWith(
          Reshape(SliceAxis(merged, -1, start, count), op.result().sizes()));
      start += count;
    }
    for (Op* op : bucket) op->Erase();
    changed = true;
  }
  return changed;
}

const bool kRegistered =
    RegisterPass({"BucketCollectives", PassKind::kProgram,
                  "Joins neighbouring collectives of one kind into buckets of a few megabytes.",
                  [](Module& module, const PassContext&) { return MergeIn(module.body()); }});

}  // namespace
}  // namespace frit::passes
