#include "frit/training/batches.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "frit/ir/error.h"
#include "frit/ir/tensor/random.h"

namespace frit::training {

Batches::Batches(std::span<const runtime::Port> inputs, const LazyTensors& data,
                 std::optional<uint64_t> shuffle_seed)
    : shuffle_seed_(shuffle_seed) {
  for (const auto& entry : data) {
    Require(std::ranges::count(inputs, entry.first, &runtime::Port::name) > 0,
            "the model has no input named '", entry.first, "'");
  }
  std::string_view counted_name;
  std::vector<std::pair<int64_t, int64_t>> rows_and_batch_rows;
  for (const auto& [name, type, key] : inputs) {
    const auto found = data.find(name);
    Require(found != data.end(), "there is no tensor for the input '", name, "'");
    LazyTensor& tensor = data_.emplace_back(found->second);
    const Tensor& buffer = batch_.emplace_back(type);
    const Shape& shape = tensor.type.shape;
    // A lone number, such as a temperature, serves every step.
    if (type.rank() == 0 && tensor.type == type) {
      std::exchange(tensor.read, nullptr)(0, type.num_bytes(), buffer.data());
      continue;
    }

    const Shape batch = type.rank() == 0 ? Shape{1} : type.shape;
    Require(tensor.type.dtype == type.dtype && shape.size() == batch.size() &&
                type.num_elements() > 0 &&
                std::equal(batch.begin() + 1, batch.end(), shape.begin() + 1) &&
                shape[0] >= batch[0],
            "'", name, "' is ", tensor.type,
            ", which does not cut along its first axis into batches of ", type);
    const int64_t count = shape[0] / batch[0];
    Require(counted_name.empty() || count == count_, "'", name, "' has ", count, " batches, but '",
            counted_name, "' has ", count_);
    counted_name = name;
    count_ = count;
    rows_left_over_ = std::max(rows_left_over_, shape[0] % batch[0]);
    examples_per_batch_ = std::gcd(examples_per_batch_, batch[0]);
    rows_and_batch_rows.emplace_back(shape[0], batch[0]);
  }
  int64_t examples = 0;
  for (const auto& [rows, batch_rows] : rows_and_batch_rows) {
    const int64_t own = rows / (batch_rows / examples_per_batch_);
    Require(examples == 0 || own == examples,
            "the inputs hold different numbers of examples: ", examples, " and ", own);
    examples = own;
  }
  if (shuffle_seed_) order_ = Iota(examples);
}

const std::vector<Tensor>& Batches::ForStep(int64_t step) {
  if (shuffle_seed_ && ordered_pass_ != step / count_) {
    ordered_pass_ = step / count_;
    // Not std::shuffle, whose order differs between standard libraries.
    uint64_t bits = IterationRandomCounter(*shuffle_seed_, ordered_pass_);
    std::iota(order_.begin(), order_.end(), 0);
    for (size_t size = order_.size(); size > 1; --size) {
      bits = NextRandomCounter(bits);
      std::swap(order_[size - 1], order_[bits % size]);
    }
  }
  for (size_t index = 0; index < batch_.size(); ++index) {
    const auto& read = data_[index].read;
    const Tensor& batch = batch_[index];
    if (!read) continue;
    if (!shuffle_seed_) {
      read(step % count_ * batch.num_bytes(), batch.num_bytes(), batch.data());
      continue;
    }
    const int64_t bytes = batch.num_bytes() / examples_per_batch_;
    for (int64_t place = 0; place < examples_per_batch_; ++place) {
      const int64_t example = order_[step % count_ * examples_per_batch_ + place];
      read(example * bytes, bytes, batch.data() + place * bytes);
    }
  }
  return batch_;
}

}  // namespace frit::training
