#include "frit/tests/fuzz/pool.h"

#include <algorithm>
#include <cmath>

#include "frit/ir/error.h"
#include "frit/ir/reference/evaluate.h"

namespace frit::fuzz {
namespace {

constexpr int64_t kMaxLeafElements = 3000;
constexpr int64_t kMaxElementsOfValue = 200000;
constexpr int64_t kMaxRankOfValue = 6;
constexpr size_t kMaxResults = 8;

}  // namespace

void Pool::Add(Value value, Tensor tensor) {
  values_.push_back(value);
  tensors_[value] = std::move(tensor);
}

int64_t Pool::Size() {
  if (dice.OneIn(80)) return 0;
  if (style_.marks_sizes) {
    return dice.OneIn(2) ? kMarkedSizes[dice.Below(std::ssize(kMarkedSizes))]
                         : dice.Pick<int64_t>({1, 2, 2, 3, 4, 4, 5, 8, 16, 17, 32});
  }
  return dice.OneIn(3) ? dice.Pick<int64_t>({7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 65})
                       : dice.Pick<int64_t>({1, 2, 2, 3, 3, 4, 4, 5, 6});
}

Shape Pool::AnyShape(int64_t rank) {
  Shape shape(rank);
  do {
    std::ranges::generate(shape, [&] { return Size(); });
  } while (NumElements(shape) > kMaxLeafElements);
  return shape;
}

DType Pool::AnyDType() {
  const auto dtype = dice.Pick<DType>({std::begin(kAllDTypes), std::end(kAllDTypes)});
  return style_.is_smooth && IsFloat(dtype) ? DType::kF64 : dtype;
}

Tensor Pool::Elements(const TensorType& type, int64_t limit) {
  const bool is_whole = !IsFloat(type.dtype) || (!style_.is_smooth && dice.OneIn(3));
  const bool has_specials = limit == 0 && !style_.is_smooth && dice.OneIn(8);
  Tensor tensor(type);
  for (int64_t index = 0; index < type.num_elements(); ++index) {
    Scalar value = is_whole ? Scalar(dice.Below(9) - 4) : Scalar(2 * dice.Signed());
    if (limit > 0 || type.dtype == DType::kBool) value = dice.Below(limit > 0 ? limit : 2);
    if (has_specials && dice.OneIn(12)) {
      value = dice.Pick<Scalar>({Scalar::Lowest(type.dtype), Scalar::Highest(type.dtype), -0.0, 0,
                                 IsFloat(type.dtype) ? Scalar(NAN) : Scalar(-1), 100, 0.5});
    }
    tensor.Set(index, value);
  }
  return tensor;
}

Value Pool::Leaf(const TensorType& type, Origin origin, int64_t limit) {
  Require(type.num_elements() <= kMaxElementsOfValue, "too large");
  if (limit == 0 && origin == kAny && dice.OneIn(10)) {
    return Fill(module(), type.shape, dice.Pick<Scalar>({0, 1, 1, -1, 2, 0.5, -0.0, 6}),
                type.dtype);
  }
  const Tensor tensor = Elements(type, limit);
  if (inputs_ != nullptr && dice.OneIn(origin == kWeight ? 2 : 8)) {
    return Parameter(module(), {absl::StrCat("w", module().num_ops_created())}, tensor, true);
  }
  const Value constant = Constant(module(), tensor);
  if (inputs_ != nullptr && dice.OneIn(4) == (origin == kWeight))
    future_inputs_.push_back(constant);
  return constant;
}

Value Pool::Recent() {
  if (values_.empty() || dice.OneIn(12)) {
    return Leaf({dice.OneIn(4) ? AnyDType() : style_.usual, AnyShape(dice.Below(5))});
  }
  return dice.OneIn(3) ? dice.Pick(values_) : values_.back();
}

Value Pool::OfType(const TensorType& type) {
  Values fitting;
  std::ranges::copy_if(values_, std::back_inserter(fitting),
                       [&](Value v) { return v.type() == type; });
  return fitting.empty() || dice.OneIn(4) ? Leaf(type) : dice.Pick(fitting);
}

bool Pool::Try(const std::function<void()>& add) {
  const InsertionScope scope(block_);
  const Op* const before = block_.return_op().previous();
  future_inputs_.clear();
  Values made;
  const absl::Status status = Guard([&] {
    add();
    for (Op* op = before ? before->next() : &block_.first_op(); !op->Is(kReturn); op = op->next()) {
      Require(op->results().size() <= kMaxResults, "too many results");
      for (Value result : op->results()) {
        Require(result.num_elements() <= kMaxElementsOfValue && result.rank() <= kMaxRankOfValue,
                "too large");
      }
      Require(IsCheap(*op), "too slow");
      Tensors operands;
      for (Value operand : op->operands()) operands.push_back(tensors_.at(operand));
      EvaluationState state;
      const Tensors results = EvaluateOp(*op, operands, state);
      for (Value result : op->results())
        tensors_[made.emplace_back(result)] = results[result.index()];
    }
  });
  if (!status.ok()) {
    while (block_.return_op().previous() != before) block_.return_op().previous()->Erase();
    return false;
  }
  for (Value value : made) {
    if (std::ranges::count(future_inputs_, value) > 0) {
      const Value input = block_.AddInput(value.type(), absl::StrCat("x", inputs_->size()));
      tensors_[input] = inputs_->emplace_back(tensors_.at(value));
      value.producer()->ReplaceWith({input});
      value = input;
    }
    // A large value would make every op after it slow.
    if (value.num_elements() <= 4 * kMaxLeafElements || value == made.back())
      values_.push_back(value);
  }
  return true;
}

}  // namespace frit::fuzz
