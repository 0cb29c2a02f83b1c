#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "frit/ir/core/specialize.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/ir/reference/compare.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/ir/tensor/random.h"

namespace frit {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

// Works backwards from each gather and scatter to a limit for every integer that feeds its indices.
class IndexLimits {
 public:
  Ints OfInputs(const Block& block, const Ints& result_limits) {
    Limit(block.results(), result_limits);
    const std::vector<Op*> ops = block.ops();
    std::for_each(ops.rbegin(), ops.rend(), [&](const Op* op) { Visit(*op); });
    return Of(block.inputs());
  }

 private:
  void Visit(const Op& op) {
    const Values operands = op.operands();
    if (std::ranges::none_of(operands, [](Value value) { return IsInteger(value.dtype()); }))
      return;
    const Ints results = Of(op.results());
    const std::string& name = op.def().name();
    if (op.def().is_composite()) {
      const std::unique_ptr<Module> expansion = Expand(op);
      IndexLimits inner;
      for (Value input : expansion->body().inputs()) {
        const Value operand = operands[input.index()];
        if (IsInteger(operand.dtype())) inner.maxima_[input] = MaximumOf(operand);
      }
      Limit(operands, inner.OfInputs(expansion->body(), results));
    } else if (name == kIf) {
      for (const Block* block : op.blocks())
        Limit(op["operands"].values(), OfInputs(*block, results));
    } else if (name == kLoop) {
      Limit(operands, OfInputs(*op.blocks()[0], {}));
      Limit(operands, OfInputs(*op.blocks()[1], results));
      Limit(operands, results);
    } else if (name == kGather || name == kScatter) {
      Limit(op["indices"].values(), Permute(operands[0].shape(), op["axes"].ints()));
      Limit({operands[0]}, results);
    } else if (!results.empty() && results[0] != kUnlimited && IsInteger(op.result().dtype())) {
      for (size_t index = 0; index < operands.size(); ++index) {
        Limit({operands[index]}, {OperandLimit(op, index, results[0])});
      }
    }
  }

  int64_t OperandLimit(const Op& op, size_t index, int64_t limit) const {
    const ScalarOp scalar_op = op.def().scalar_op;
    if (op.def().name() == kCumsum)
      return limit / std::max<int64_t>(op.operand(0).num_elements(), 1);
    if (op.num_operands() != 2 ||
        (scalar_op != ScalarOp::kAdd && scalar_op != ScalarOp::kMultiply)) {
      return limit;
    }
    const std::optional<int64_t> other = MaximumOf(op.operand(index == 0 ? 1 : 0));
    // Adding the axis's size is how a negative index is wrapped, which never happens to these.
    if (other && (*other <= 0 || *other >= limit)) return limit;
    if (scalar_op == ScalarOp::kAdd) return other ? limit - *other : CeilDiv(limit, 2);
    return other ? CeilDiv(limit, *other) : static_cast<int64_t>(std::sqrt(limit));
  }

  // The largest element of an integer value, if that is plain to see before the run.
  std::optional<int64_t> MaximumOf(Value value) const {
    while (value.producer() != nullptr && value.producer()->Has(kMovesElements)) {
      value = value.producer()->operand(0);
    }
    if (const auto found = maxima_.find(value); found != maxima_.end()) return found->second;
    const Op* op = value.producer();
    if (op == nullptr || op->num_operands() > 0 || value.num_elements() == 0) return std::nullopt;
    if (op->Has(kRandom) || !op->def().is_implemented()) return std::nullopt;
    EvaluationState state;
    return std::ranges::max(EvaluateOp(*op, {}, state)[value.index()].ToInts());
  }

  void Limit(const Values& values, const Ints& limits) {
    for (size_t index = 0; index < std::min(values.size(), limits.size()); ++index) {
      int64_t& limit = limits_.try_emplace(values[index], kUnlimited).first->second;
      limit = std::min(limit, limits[index]);
    }
  }

  Ints Of(const Values& values) const {
    Ints limits;
    for (Value value : values) {
      const auto found = limits_.find(value);
      limits.push_back(found == limits_.end() ? kUnlimited : found->second);
    }
    return limits;
  }

  absl::flat_hash_map<Value, int64_t> limits_;
  // For the inputs of a composite's expansion.
  absl::flat_hash_map<Value, std::optional<int64_t>> maxima_;
};

Tensor SeededInput(Value input, int64_t index_limit, uint64_t seed) {
  const bool is_mask =
      input.dtype() == DType::kBool || absl::StrContainsIgnoreCase(input.name(), "mask");
  const int64_t row_size = input.rank() == 0 ? 1 : input.size(-1);
  const double largest = Scalar::Highest(input.dtype()).AsDouble();
  const double index_range = std::min(static_cast<double>(index_limit), largest + 1);
  std::vector<double> values(input.num_elements());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const double uniform = UniformRandomAt(NextRandomCounter(seed), input.index(), i);
    if (is_mask) {
      values[i] = i % row_size == 0 || uniform < 0.7;
    } else if (IsFloat(input.dtype())) {
      values[i] = (uniform - 0.5) * std::sqrt(12.0);
    } else {
      // Any other integer may be a divisor or a loop's trip count, so it is small and positive.
      values[i] = std::floor(index_limit == kUnlimited ? 1 + uniform * 9 : uniform * index_range);
    }
  }
  return Tensor::FromDoubles(input.type(), values);
}

}  // namespace

Tensors SeededInputs(const Module& module, uint64_t seed) {
  if (module.has_symbols()) {
    const SizeValues at_hints(module.symbols().hints());
    const auto plain = module.Clone(nullptr, [&](const Size& size) { return at_hints(size); });
    Tensors inputs = SeededInputs(*plain, seed);
    for (const Symbol& symbol : module.symbols().list()) {
      for (Value input : module.body().inputs()) {
        Tensor& tensor = inputs[input.index()];
        if (input.name() == symbol.input) tensor = Tensor::Full(tensor.type(), symbol.hint);
      }
    }
    return inputs;
  }
  const Ints limits = IndexLimits().OfInputs(module.body(), {});
  Tensors inputs;
  for (Value input : module.body().inputs()) {
    inputs.push_back(SeededInput(input, limits[input.index()], seed));
  }
  return inputs;
}

}  // namespace frit
