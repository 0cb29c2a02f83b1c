#include "frit/frontend/import/onnx/known_sizes.h"

#include <algorithm>
#include <utility>

#include "frit/ir/primitives/support.h"
#include "frit/ir/primitives/views.h"

namespace frit::onnx_import {
namespace {

using Numbers = std::vector<MaybeNumber>;
using Lists = std::vector<Numbers>;

bool IsShort(Value value) { return value.is_static() && value.num_elements() <= kMaxShapeElements; }

// Whether its results can be worked out from its operands' elements.
bool IsArithmetic(const Op& op) {
  return std::ranges::all_of(op.operands(), IsShort) &&
         std::ranges::all_of(op.results(), IsShort) && op.blocks().empty() && !op.Has(kRandom) &&
         !op.Is(kParameter);
}

bool IsKnown(const Numbers& numbers) {
  return std::ranges::all_of(numbers, &MaybeNumber::has_value);
}

bool IsPlain(const Numbers& numbers) {
  return std::ranges::all_of(numbers, [](const MaybeNumber& n) { return n && n->is_plain(); });
}

Numbers NumbersOf(const Tensor& tensor) {
  Numbers numbers;
  for (int64_t index = 0; index < tensor.num_elements(); ++index) {
    numbers.emplace_back(SizeNumber{tensor.Get(index)});
  }
  return numbers;
}

Tensor Pinned(const Numbers& numbers, Value like) {
  Tensor tensor(like.type());
  for (int64_t index = 0; index < std::ssize(numbers); ++index) {
    if (const MaybeNumber& number = numbers[index]) tensor.Set(index, number->Pin());
  }
  return tensor;
}

Tensor Numbered(Value like, DType dtype, int64_t first = 0) {
  Ints positions = Iota(like.num_elements());
  for (int64_t& position : positions) position += first;
  return Tensor::FromInts({dtype, like.shape()}, positions);
}

// Computes one op for which `IsArithmetic` holds.
class Step {
 public:
  Step(const Op& op, Lists operands, Effort effort)
      : op_(op), operands_(std::move(operands)), effort_(effort) {}

  Lists Run() const {
    if (op_.results().empty()) return {};
    if (op_.Is(kSizeValue)) return {{SizeNumber::Of(SizeOf(op_))}};
    const bool is_symbolic = std::ranges::any_of(op_.arguments(), &Argument::is_symbolic);
    if (!is_symbolic && std::ranges::all_of(operands_, IsPlain)) return Evaluated();
    const auto has_some = [](const Numbers& numbers) {
      return std::ranges::any_of(numbers, &MaybeNumber::has_value);
    };
    if (!is_symbolic && std::ranges::none_of(operands_, has_some)) return Unknown();
    if (op_.def().is_composite()) return Expanded();
    if (!is_symbolic && Moves()) return {Moved()};
    if (op_.Has(kElementwise)) return {Elementwise()};
    if (op_.def().fusion_kind == FusionKind::kReduction) return {Reduced()};
    return effort_ == kPins && std::ranges::all_of(operands_, IsKnown) ? Evaluated() : Unknown();
  }

 private:
  Lists Unknown() const {
    Lists results;
    for (const Value result : op_.results()) results.emplace_back(result.num_elements());
    return results;
  }

  // Nothing on an error that only a run which reaches the op should report.
  std::optional<Tensors> Evaluate(const Tensors& operands) const {
    EvaluationState state;
    absl::StatusOr<Tensors> results = Guard([&] { return EvaluateOp(op_, operands, state); });
    if (results.ok()) return *std::move(results);
    if (effort_ >= kGuards || absl::IsCancelled(results.status())) OrThrow(results.status());
    return std::nullopt;
  }

  Lists Evaluated() const {
    Tensors operands;
    for (const Value operand : op_.operands()) {
      operands.push_back(Pinned(operands_[operands.size()], operand));
    }
    const std::optional<Tensors> results = Evaluate(operands);
    if (!results) return Unknown();
    Lists lists;
    std::ranges::transform(*results, std::back_inserter(lists), NumbersOf);
    return lists;
  }

  Lists Expanded() const {
    // Its decomposition asks for the sign of a remainder, which would need a guard.
    if (op_.Is("aten.remainder.Tensor") && op_.num_operands() == 2 &&
        op_.result().dtype() == DType::kI64) {
      if (const std::optional<Numbers> remainders = Remainders()) return {*remainders};
    }
    const std::unique_ptr<Module> module = Expand(op_);
    absl::flat_hash_map<Value, Numbers> numbers;
    const auto lists_of = [&](const Values& values) {
      Lists lists;
      for (const Value value : values) lists.push_back(numbers.at(value));
      return lists;
    };
    for (const Value input : module->body().inputs()) numbers[input] = operands_[input.index()];
    for (const Op* op : module->body().ops()) {
      if (!IsArithmetic(*op)) {
        return effort_ == kPins && std::ranges::all_of(operands_, IsKnown) ? Evaluated()
                                                                           : Unknown();
      }
      const Lists results = Step(*op, lists_of(op->operands()), effort_).Run();
      for (const Value result : op->results()) numbers[result] = results[result.index()];
    }
    return lists_of(module->body().results());
  }

  std::optional<Numbers> Remainders() const {
    const Numbers divisors = Broadcast(1);
    Numbers results = Broadcast(0);
    for (size_t index = 0; index < results.size(); ++index) {
      MaybeNumber& number = results[index];
      const MaybeNumber& divisor = divisors[index];
      if (!number || !divisor || !KnownAtMost(1, divisor->AsSize())) return std::nullopt;
      number = SizeNumber::Of(number->AsSize() % divisor->AsSize());
    }
    return results;
  }

  bool IsIndex(int operand) const {
    return (op_.Is(kGather) || op_.Is(kScatter)) && operand >= 1 &&
           operand <= std::ssize(IndicesOf(op_));
  }

  bool Moves() const {
    for (int operand = 0; operand < op_.num_operands(); ++operand) {
      if (IsIndex(operand) && !IsPlain(operands_[operand])) return false;
    }
    // A narrower dtype could not hold the elements' positions.
    return ByteWidth(op_.result().dtype()) >= 4 &&
           (op_.Has(kMovesElements) || op_.Is(kConcat) || op_.Is(kPad) || op_.Is(kGather) ||
            (op_.Is(kScatter) && CombinerOf(op_) == ScalarOp::kNone));
  }

  // Runs the op on the elements' positions, to see where each goes.
  Numbers Moved() const {
    // The positions must differ from a pad's filler.
    const int64_t first = op_.Is(kPad) && FillerOf(op_).AsDouble() < 2 * kMaxShapeElements
                              ? 4 * kMaxShapeElements
                              : 0;
    Numbers all;
    Tensors operands;
    for (int index = 0; index < op_.num_operands(); ++index) {
      const Value operand = op_.operand(index);
      operands.push_back(IsIndex(index)
                             ? Pinned(operands_[index], operand)
                             : Numbered(operand, operand.dtype(), first + std::ssize(all)));
      std::ranges::copy(operands_[index], std::back_inserter(all));
    }
    const std::optional<Tensors> moved = Evaluate(operands);
    if (!moved) return Unknown()[0];
    Numbers results;
    for (int64_t index = 0; index < op_.result().num_elements(); ++index) {
      const Scalar number = moved->front().Get(index);
      const double position = number.AsDouble() - static_cast<double>(first);
      const bool is_moved = position >= 0 && position < static_cast<double>(all.size());
      results.push_back(is_moved ? all[static_cast<size_t>(position)] : SizeNumber{number});
    }
    return results;
  }

  Numbers Picked(int operand, const Tensor& positions) const {
    Numbers numbers;
    for (const int64_t position : positions.ToInts())
      numbers.push_back(operands_[operand][position]);
    return numbers;
  }

  Numbers Broadcast(int operand) const {
    return Picked(operand, primitives::Broadcast(Numbered(op_.operand(operand), DType::kI64),
                                                 op_.result().shape()));
  }

  Numbers Elementwise() const {
    const ScalarOp op = op_.def().scalar_op;
    Numbers results = Broadcast(0);
    const Numbers last = Broadcast(op_.num_operands() - 1);
    const Numbers if_true = op == ScalarOp::kSelect ? Broadcast(1) : Numbers();
    for (size_t index = 0; index < results.size(); ++index) {
      MaybeNumber& number = results[index];
      if (op != ScalarOp::kSelect) {
        number =
            Apply(op, op_.operand(0).dtype(), op_.result().dtype(), number, last[index], effort_);
      } else if (number) {
        number = number->hint.AsInt() != 0 ? if_true[index] : last[index];
      }
    }
    return results;
  }

  Numbers Reduced() const {
    const Value x = op_.operand(0);
    const Ints order =
        primitives::Joined(AxesOf(op_), primitives::OtherAxes(AxesOf(op_), x.rank()));
    const Numbers terms = Picked(0, primitives::Permuted(Numbered(x, DType::kI64), order));
    Numbers results(terms.begin(), terms.begin() + op_.result().num_elements());
    for (size_t index = results.size(); index < terms.size(); ++index) {
      MaybeNumber& total = results[index % results.size()];
      total = Apply(CombinerOf(op_), x.dtype(), x.dtype(), total, terms[index], effort_);
    }
    return results;
  }

  const Op& op_;
  Lists operands_;
  Effort effort_;
};

}  // namespace

bool KnownSizes::Follows(Value value) const { return module_.has_symbols() && IsShort(value); }

void KnownSizes::Compute(Value value, const Values& sources, Effort effort) {
  const Op* op = value.producer();
  if (op == nullptr ? sources.empty() : !IsArithmetic(*op)) {
    const std::optional<Tensor> tensor =
        effort >= kGuards ? known_.FindOrSpecialise(value) : std::nullopt;
    entries_[value] = {.numbers = tensor ? NumbersOf(*tensor) : Numbers(value.num_elements()),
                       .has_data = true,
                       .effort = effort};
    return;
  }
  Entry entry{.has_sizes = op != nullptr && op->Is(kSizeValue), .effort = effort};
  Lists operands;
  for (const Value source : sources) {
    const Entry& known = entries_.at(source);
    operands.push_back(known.numbers);
    entry.has_sizes |= known.has_sizes;
    entry.has_data |= known.has_data;
  }
  const Lists lists = op == nullptr ? operands : Step(*op, operands, effort).Run();
  const Values results = op == nullptr ? Values{value} : op->results();
  for (size_t index = 0; index < results.size(); ++index) {
    (entries_[results[index]] = entry).numbers = lists[index];
  }
}

const KnownSizes::Entry& KnownSizes::Evaluate(Value value, Effort effort) {
  const auto is_done = [&](Value v) {
    const auto found = entries_.find(v);
    return found != entries_.end() &&
           (found->second.effort >= effort || IsKnown(found->second.numbers));
  };
  for (Values pending = {value}; !pending.empty();) {
    const Value last = pending.back();
    const bool is_leaf = last.producer() != nullptr && !IsArithmetic(*last.producer());
    const Values sources = is_leaf || is_done(last) ? Values() : known_.SourcesOf(last);
    const size_t depth = pending.size();
    std::ranges::remove_copy_if(sources, std::back_inserter(pending), is_done);
    if (pending.size() > depth) continue;
    if (!is_done(last)) Compute(last, sources, effort);
    pending.pop_back();
  }
  return entries_.at(value);
}

std::optional<std::vector<SizeNumber>> KnownSizes::Decide(Value value) {
  Numbers numbers;
  if (Follows(value)) {
    numbers = Evaluate(value, kPins).numbers;
  } else if (const std::optional<Tensor> tensor = known_.FindOrSpecialise(value)) {
    numbers = NumbersOf(*tensor);
  } else {
    return std::nullopt;
  }
  std::vector<SizeNumber> decided;
  for (const MaybeNumber& number : numbers) {
    if (!number) return std::nullopt;
    decided.push_back(*number);
  }
  return decided;
}

// It reads the earliest integers, so that the sizes which are made from one are seen to be related.
void KnownSizes::ReadData(Value value, int depth) {
  constexpr int kMaxDepth = 64;
  if (IsKnown(Evaluate(value, before_reading_).numbers)) return;
  const Op* op = value.producer();
  const Values sources = known_.SourcesOf(value);
  const auto is_float = [](Value source) { return IsFloat(source.dtype()); };
  if (depth < kMaxDepth && (op == nullptr || IsArithmetic(*op)) && !IsFloat(value.dtype()) &&
      std::ranges::none_of(sources, is_float)) {
    for (const Value source : sources) ReadData(source, depth + 1);
    Compute(value, sources, before_reading_);
  }
  if (!IsInteger(value.dtype()) || &value.block() != &module_.body()) return;
  const InsertionScope scope(module_.body(), op ? op->location() : Location());
  Numbers& numbers = entries_.at(value).numbers;
  for (int64_t index = 0; index < std::ssize(numbers); ++index) {
    if (numbers[index]) continue;
    numbers[index] =
        SizeNumber::Of(ReadSize(SliceAxis(Reshape(value, {value.numel()}), 0, index, 1)));
  }
}

std::optional<std::vector<SizeNumber>> KnownSizes::DecideOrRead(Value value) {
  if (IsShort(value) && (Follows(value) || !known_.FindOrSpecialise(value))) ReadData(value, 0);
  return Decide(value);
}

bool KnownSizes::FollowsFromSizes(Value value) {
  if (!Follows(value)) return false;
  const Entry& entry = Evaluate(value, kNoGuards);
  return entry.has_sizes && !entry.has_data;
}

Value KnownSizes::Simplified(Value value) {
  if (!Follows(value)) return value;
  const Entry& entry = Evaluate(value, kNoGuards);
  if (!entry.has_sizes) return value;
  if (entry.numbers.size() != 1) {
    return IsPlain(entry.numbers) ? Constant(module_, Pinned(entry.numbers, value)) : value;
  }
  const MaybeNumber& number = entry.numbers[0];
  if (number && number->is_plain())
    return Fill(module_, value.sizes(), number->hint, value.dtype());
  if (!number || !number->is_whole() || value.ProducerIf(kSizeValue) != nullptr) return value;
  return Reshape(SizeValue(module_, number->AsSize(), value.dtype()), value.sizes());
}

}  // namespace frit::onnx_import
