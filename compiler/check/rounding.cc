#include "frit/compiler/check/rounding.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "absl/container/flat_hash_set.h"
#include "frit/frontend/quantized/ops.h"
#include "frit/ir/core/specialize.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/views.h"
#include "frit/ir/tensor/random.h"

namespace frit::compiler {
namespace {

using Step = std::function<Tensors(const Op&, const Tensors& operands)>;

// In units in the last place. The least accurate of the vector functions is within 6.
constexpr double kUlps = 8;

// Evaluates the block with `step` in place of `EvaluateOp`.
Tensors Walk(const Block& block, const Tensors& inputs, const Step& step) {
  absl::flat_hash_map<Value, Tensor> tensors;
  const auto operands_of = [&](const Op& op) {
    Tensors operands;
    for (Value operand : op.operands()) operands.push_back(tensors.at(operand));
    return operands;
  };
  for (Value input : block.inputs()) tensors[input] = inputs[input.index()];
  for (const Op* op : block.ops()) {
    const Tensors results = step(*op, operands_of(*op));
    for (Value result : op->results()) tensors[result] = results[result.index()];
  }
  return operands_of(block.return_op());
}

// Halves are computed in f32.
double WorkingEpsilon(DType dtype) { return FormatOf(IsHalf(dtype) ? DType::kF32 : dtype).epsilon; }

bool IsSum(const Op& op) {
  const std::string& name = op.def().name();
  if (name == kScatter || name == kPool2d) return CombinerOf(op) == ScalarOp::kAdd;
  return name == kReduceSum || name == kCumsum || name == kMatmul || name == kConv2d;
}

// Every target gives the reference's bits for the other elementwise ops.
bool IsApproximated(const Op& op) {
  const ScalarOp scalar_op = op.def().scalar_op;
  return (scalar_op >= ScalarOp::kExp && scalar_op <= ScalarOp::kAtanh) ||
         scalar_op == ScalarOp::kPow || scalar_op == ScalarOp::kAtan2 ||
         (scalar_op == ScalarOp::kMultiply && !op.Has(kElementwise));
}

Tensor Magnitudes(const Tensor& tensor) {
  if (!IsFloat(tensor.dtype())) return tensor;
  Floats values = tensor.ToDoubles();
  for (double& value : values) value = std::abs(value);
  return Tensor::FromDoubles(tensor.type(), values);
}

// Evaluates ops as badly as a right kernel might: each inexact result is off by its whole bound,
// in a direction that is drawn for each element.
class SloppyEvaluator {
 public:
  explicit SloppyEvaluator(uint64_t random_counter) : state_{.random_counter = random_counter} {}

  Tensors operator()(const Op& op, const Tensors& operands) {
    if (op.def().is_composite()) return Walk(Expand(op)->body(), operands, std::ref(*this));
    Tensors results = EvaluateOp(op, operands, state_);
    if (!(IsSum(op) || IsApproximated(op)) || !IsFloat(op.result().dtype())) return results;

    const DType dtype = op.result().dtype();
    Floats values = results[0].ToDoubles();
    const Floats terms = IsSum(op) ? SumsOfMagnitudes(op, operands) : Floats(values.size());
    const double length = ReductionLength(op);
    for (size_t index = 0; index < values.size(); ++index) {
      const double size = std::abs(values[index]);
      const double bound =
          WorkingEpsilon(dtype) * kUlps * (std::sqrt(length) * size + std::abs(terms[index])) +
          FormatOf(dtype).epsilon * size;
      if (std::isfinite(bound)) values[index] += coin_() % 2 == 0 ? bound : -bound;
    }
    return {Tensor::FromDoubles(op.result().type(), values)};
  }

 private:
  // A sum that cancels keeps the rounding errors of its terms.
  Floats SumsOfMagnitudes(const Op& op, Tensors operands) {
    for (Tensor& operand : operands) operand = Magnitudes(operand);
    return EvaluateOp(op, operands, state_)[0].ToDoubles();
  }

  EvaluationState state_;
  std::mt19937 coin_;
};

double LargestDifference(const Tensor& a, const Tensor& b) {
  if (a.data() == b.data()) return 0;
  const Floats first = a.ToDoubles();
  const Floats second = b.ToDoubles();
  double largest = 0;
  for (size_t index = 0; index < first.size(); ++index) {
    const double difference = std::abs(first[index] - second[index]);
    if (std::isfinite(difference)) largest = std::max(largest, difference);
  }
  return largest;
}

// What an op read before a pass, and how far the roundings of what the pass replaced can move that.
struct Reading {
  Tensor tensor;
  double reach = 0;
  // Whether its integers are the steps of a float, between which a rounding error can move it.
  bool is_quantised = false;

  bool Explains(const Tensor& other) const {
    if (other.type() != tensor.type()) return false;
    if (is_quantised) return LargestDifference(other, tensor) <= reach;
    if (!IsFloat(tensor.dtype())) return false;
    return !FindMismatch(other, tensor,
                         {.rtol = kUlps * FormatOf(tensor.dtype()).epsilon, .atol = reach});
  }
};

using Readings = absl::flat_hash_map<const Op*, std::vector<Reading>>;

// Evaluates the ops that are not `kept` a second time, sloppily, from the exact values around them.
Readings ReadingsOf(const Module& module, const absl::flat_hash_set<const Op*>& kept,
                    const Tensors& inputs, EvaluationState state) {
  SloppyEvaluator sloppy(state.random_counter);
  absl::flat_hash_map<Value, Tensor> sloppy_values;
  Readings readings;
  Walk(module.body(), inputs, [&](const Op& op, const Tensors& operands) {
    Tensors sloppy_operands = operands;
    for (int index = 0; index < op.num_operands(); ++index) {
      const auto found = sloppy_values.find(op.operand(index));
      if (found != sloppy_values.end()) sloppy_operands[index] = found->second;
      if (!kept.contains(&op)) continue;
      const Tensor& exact = operands[index];
      readings[&op].push_back({exact, LargestDifference(exact, sloppy_operands[index]),
                               frontend::IsByte(exact.dtype())});
    }
    if (!kept.contains(&op)) {
      // A disturbed value may fail a check that the exact one passes.
      if (const auto results = Guard([&] { return sloppy(op, sloppy_operands); }); results.ok()) {
        for (Value result : op.results()) sloppy_values[result] = (*results)[result.index()];
      }
    }
    return EvaluateOp(op, operands, state);
  });
  return readings;
}

}  // namespace

std::unique_ptr<Module> AtHints(const Module& module) {
  return Specialize(module, module.symbols().hints());
}

PassAligner::PassAligner(const Module& module) : before_(AtHints(module)) {
  const std::vector<Op*> ops = module.body().ops();
  const std::vector<Op*> copies = before_->body().ops();
  for (size_t index = 0; index < ops.size(); ++index) copies_[ops[index]] = copies[index];
}

Tensors PassAligner::Evaluate(const Module& after, const Tensors& inputs,
                              EvaluationState& state) const {
  state.random_counter = NextRandomCounter(state.random_counter);
  absl::flat_hash_set<const Op*> kept;
  const std::unique_ptr<Module> plain = AtHints(after);
  absl::flat_hash_map<const Op*, const Op*> copies;
  const Op* plain_op = &plain->body().first_op();
  for (const Op* op : after.body().ops()) {
    if (const auto copy = copies_.find(op); copy != copies_.end()) {
      kept.insert(copies[plain_op] = copy->second);
    }
    plain_op = plain_op->next();
  }
  Readings readings = ReadingsOf(*before_, kept, inputs, state);
  Tensors outputs = Walk(plain->body(), inputs, [&](const Op& op, Tensors operands) {
    if (const auto copy = copies.find(&op); copy != copies.end()) {
      const std::vector<Reading>& earlier = readings[copy->second];
      for (size_t index = 0; index < std::min(operands.size(), earlier.size()); ++index) {
        if (earlier[index].Explains(operands[index])) operands[index] = earlier[index].tensor;
      }
    }
    return EvaluateOp(op, operands, state);
  });
  state.parameters = state.assignments;
  return outputs;
}

Tensor AllowingForRounding(const Block& block, const Tensors& inputs, uint64_t random_counter,
                           size_t index, const Tensor& actual, const Tolerance& tolerance) {
  // Each trial has about an even chance of crossing a given step.
  constexpr int kTrials = 32;
  EvaluationState state{.random_counter = random_counter};
  Tensor allowed = EvaluateBlock(block, inputs, state)[index].Clone();
  const Floats exact = allowed.ToDoubles();
  const Floats got = actual.ToDoubles();
  SloppyEvaluator sloppy(random_counter);
  for (int trial = 0; trial < kTrials && FindMismatch(actual, allowed, tolerance); ++trial) {
    const auto results = Guard([&] { return Walk(block, inputs, std::ref(sloppy)); });
    if (!results.ok()) continue;
    const Floats moved = (*results)[index].ToDoubles();
    for (int64_t i = 0; i < allowed.num_elements(); ++i) {
      const double reach = std::abs(moved[i] - exact[i]);
      if (std::isfinite(reach) && reach > 0 && std::abs(got[i] - exact[i]) <= reach) {
        allowed.Set(i, actual.Get(i));
      }
    }
  }
  return allowed;
}

}  // namespace frit::compiler
