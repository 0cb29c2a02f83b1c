#pragma once

#include "frit/training/step.h"

namespace frit::training {

// The first exchange of a step: each rank's failure, and the sum and square of a number that stands
// for the order of its other exchanges. A rank that fails before it must still take part.
inline const TensorType kVoteType{DType::kI64, {3}};
inline constexpr std::string_view kAnotherRankFailed = "another rank has failed";

// Adds the collectives of a step, in an order that depends on no batch. With one rank it adds none.
class DataParallel {
 public:
  // At the end of the forward pass, which gives each rank random numbers of its own. `trained` is
  // in the order in which the gradients will be exchanged.
  DataParallel(Module& module, const TrainingOptions& options, const Values& trained,
               const Target& target);

  // Gives the outputs their means, and the buffers the values that rank 0 has.
  void ShareResults(const Values& trained);
  // The sum over the ranks, or this rank's shard of that. It starts as soon as the gradient is
  // there.
  Value Exchanged(Value gradient);

  bool is_sharded() const { return is_sharded_; }
  // These three change nothing unless `is_sharded`.
  Value ShardOf(Value whole) const;
  Value SumOverShards(Value x) const;
  Value Gathered(Value shard) const;

 private:
  Value Collective(std::string_view name, Value x) const;
  Value InRows(Value whole) const;

  Module& module_;
  const Rank rank_;
  const bool is_sharded_;
  // The next exchange must come after this.
  Op* latest_ = nullptr;
};

// The tensor that `Gathered` has the rows of, which end in padding.
Value FromRows(Value rows, const Sizes& shape);

}  // namespace frit::training
