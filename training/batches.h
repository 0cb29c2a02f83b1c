#pragma once

#include <optional>
#include <span>
#include <vector>

#include "frit/ir/io/tensor_files.h"
#include "frit/runtime/plan.h"

namespace frit::training {

// Cuts each input's data along its first axis into the model's batches. A step's batch depends only
// on the step's number, so a resumed run sees the same batches as one that never stopped. Errors
// are thrown.
class Batches {
 public:
  // With a seed, each pass over the data has an order of its own.
  Batches(std::span<const runtime::Port> inputs, const LazyTensors& data,
          std::optional<uint64_t> shuffle_seed);

  int64_t count() const { return count_; }
  // The rows after the last whole batch. Unless the data is shuffled, no step sees them.
  int64_t rows_left_over() const { return rows_left_over_; }
  // Steps count from 0. The tensors last until the next call.
  const std::vector<Tensor>& ForStep(int64_t step);

 private:
  // An entry has no `read` if it is a single number that serves every step.
  std::vector<LazyTensor> data_;
  std::vector<Tensor> batch_;
  int64_t count_ = 1;
  int64_t rows_left_over_ = 0;
  // An example is the smallest unit that can be shuffled. It is one row if all inputs have the same
  // number of rows.
  int64_t examples_per_batch_ = 0;
  std::optional<uint64_t> shuffle_seed_;
  // Empty unless the data is shuffled.
  Ints order_;
  int64_t ordered_pass_ = -1;
};

}  // namespace frit::training
