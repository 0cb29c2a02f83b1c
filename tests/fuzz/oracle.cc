#include "frit/tests/fuzz/oracle.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/views.h"
#include "frit/ir/reference/compare.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/ir/tensor/random.h"

namespace frit::fuzz {
namespace {

constexpr int kMostTrials = 200;

struct Format {
  double epsilon;
  double smallest;
  double largest;
};

Format BoundsOf(DType dtype) {
  if (dtype == DType::kBF16) return {0x1p-7, 0x1p-126, 0x1.fep127};
  if (dtype == DType::kF16) return {0x1p-10, 0x1p-24, 0x1.ffcp15};
  return dtype == DType::kF32 ? Format{0x1p-23, 0x1p-126, 0x1.fffffep127}
                              : Format{0x1p-52, 0x1p-1022, 0x1p1023};
}

Tensors RunAll(const Module& module, const Tensors& inputs, EvaluationState& state) {
  Tensors results = Evaluate(module, inputs, state);
  for (int run = 1; run < kRunsWithState && !state.parameters.empty(); ++run) {
    results = Evaluate(module, inputs, state);
  }
  for (const auto& [name, tensor] : state.parameters) results.push_back(tensor);
  return results;
}

bool IsSum(const Op& op) {
  const ScalarOp kind = op.def().scalar_op;
  const bool combines = op.Is(kPool2d) || op.Is(kScatter);
  return kind == ScalarOp::kAdd || kind == ScalarOp::kSubtract || op.Is(kMatmul) ||
         op.Is(kConv2d) || op.Is(kCumsum) || (combines && op["combine"].string() == "add");
}

// About how many terms each element of the result combines.
int64_t TermsOf(const Op& op, Tensors operands) {
  if (!op.Is(kScatter) && !op.Is(kPool2d)) return ReductionLength(op);
  if (op.Is(kScatter) && IsSum(op)) {
    // Scattering ones counts the updates of each element.
    for (Tensor* tensor : {&operands.front(), &operands.back()})
      *tensor = Tensor::FromDoubles(tensor->type(), Floats(tensor->num_elements(), 1));
    EvaluationState state;
    return static_cast<int64_t>(LargestFiniteMagnitude(EvaluateOp(op, operands, state)[0]));
  }
  // These are averages, which give a tighter bound than the most terms that an element may have.
  return op.operand(op.num_operands() - 1).num_elements() /
         std::max<int64_t>(op.result().num_elements(), 1);
}

// Of its dtype's epsilon. Zero for an op that does not round.
double ErrorOf(const Op& op, const Tensors& operands) {
  using enum ScalarOp;
  const ScalarOp kind = op.def().scalar_op;
  if (IsSum(op) || kind == ScalarOp::kMultiply || kind == ScalarOp::kDivide ||
      op.Is(frit::kScatter)) {
    if (op.Has(kElementwise)) return 1;
    // Equal terms all round one way. Kernels add at most a few thousand in a row, and add halves in
    // f32, but the interpreter adds all of them in f64.
    const DType dtype = op.result().dtype();
    return std::clamp<double>(TermsOf(op, operands) / 16.0, 2,
                              IsHalf(dtype)          ? 2
                              : dtype == DType::kF32 ? 128
                                                     : INFINITY);
  }
  const bool is_function = (kind >= kSqrt && kind <= kAtanh) || kind == kPow || kind == kAtan2;
  return is_function ? (IsHalf(op.result().dtype()) ? 1 : 3) : 0;
}

// Sums and products of these are exact in any order.
bool AreSmallIntegers(const Tensor& tensor, DType dtype) {
  const double limit = IsHalf(dtype) ? 1 / BoundsOf(dtype).epsilon : 4096;
  return std::ranges::all_of(tensor.ToDoubles(),
                             [&](double x) { return x == std::trunc(x) && std::abs(x) <= limit; });
}

bool IsFinite(const Tensor& tensor) {
  return std::ranges::all_of(tensor.ToDoubles(), [](double x) { return std::isfinite(x); });
}

// Evaluates as the interpreter does, and disturbs the result of each primitive.
class Noise {
 public:
  Noise(uint64_t seed, bool has_tensor_cores) : dice_(seed), has_tensor_cores_(has_tensor_cores) {}

  Tensors Run(const Block& block, const Tensors& inputs, EvaluationState& state) {
    absl::flat_hash_map<Value, Tensor> tensors;
    for (Value input : block.inputs()) tensors[input] = inputs[input.index()];
    const auto operands_of = [&](const Op& op) {
      Tensors operands;
      for (Value operand : op.operands()) operands.push_back(tensors.at(operand));
      return operands;
    };
    for (const Op* op : block.ops()) {
      const Tensors results = RunOp(*op, operands_of(*op), state);
      for (Value result : op->results()) tensors[result] = results[result.index()];
    }
    return operands_of(block.return_op());
  }

 private:
  Tensors RunOp(const Op& op, Tensors operands, EvaluationState& state) {
    if (op.def().is_composite()) {
      const std::optional<DType> outer = weights_dtype_;
      if (has_tensor_cores_ && absl::StrContains(op.name(), "attention") &&
          IsHalf(op.result().dtype()))
        weights_dtype_ = op.result().dtype();
      const bool was_free =
          std::exchange(has_other_forms_, has_other_forms_ || op.Has(kPrefersF32));
      Tensors results = Run(Expand(op)->body(), operands, state);
      has_other_forms_ = was_free;
      weights_dtype_ = outer;
      return results;
    }
    if (op.Is(kIf)) {
      return Run(*op.blocks()[operands[0].Get(0).AsInt() != 0 ? 0 : 1],
                 {operands.begin() + 1, operands.end()}, state);
    }
    if (op.Is(kLoop)) {
      const uint64_t counter = state.random_counter;
      for (uint64_t turn = 0; Run(*op.blocks()[0], operands, state)[0].Get(0).AsInt() != 0;
           ++turn) {
        state.random_counter = IterationRandomCounter(counter, turn);
        std::ranges::copy(Run(*op.blocks()[1], operands, state), operands.begin());
      }
      state.random_counter = counter;
      return operands;
    }
    Tensors results = EvaluateOp(op, operands, state);
    if (results.size() == 1 && IsFloat(results[0].dtype()))
      results[0] = Disturbed(op, operands, results[0]);
    return results;
  }

  Tensor Disturbed(const Op& op, const Tensors& operands, const Tensor& result) {
    const ScalarOp kind = op.def().scalar_op;
    const bool may_differ =
        kind == ScalarOp::kAbs || (kind == ScalarOp::kCast && IsHalf(result.dtype()));
    const double error = has_other_forms_ && may_differ ? 1 : ErrorOf(op, operands);
    Require(!op.Is(kConv2d) || IsFinite(operands[1]),
            "a kernel may or may not multiply this weight by padding");
    // Which zero these give is not defined.
    const bool mixes_zeros = kind == ScalarOp::kMax || kind == ScalarOp::kMin ||
                             (!op.Has(kElementwise) && (error > 0 || op.Is(kPool2d)));
    if (error == 0 && !mixes_zeros) return result;
    Tensor magnitudes = result;
    if (IsSum(op)) {
      Tensors absolute = operands;
      for (Tensor& operand : absolute) {
        if (!IsFloat(operand.dtype())) continue;
        Floats values = operand.ToDoubles();
        for (double& value : values) value = std::abs(value);
        operand = Tensor::FromDoubles(operand.type(), values);
      }
      if (kind == ScalarOp::kSubtract) absolute[1] = Negated(absolute[1]);
      EvaluationState state;
      magnitudes = EvaluateOp(op, absolute, state)[0];
    }
    if (kind == ScalarOp::kMultiply && !op.Has(kElementwise) && dice_.OneIn(2)) {
      return WithPartialProductsOutOfRange(op, operands[0], result);
    }
    const auto is_small = [&](const Tensor& tensor) {
      return AreSmallIntegers(tensor, result.dtype());
    };
    // Libraries transform a convolution, and sum a window as its mean times its size.
    const bool is_exact = (IsSum(op) || kind == ScalarOp::kMultiply) && !op.Is(kConv2d) &&
                          !op.Is(kPool2d) && is_small(result) && is_small(magnitudes) &&
                          std::ranges::all_of(operands, is_small);
    // cuDNN's attention rounds its weights, and their gradients, before it multiplies by them.
    const bool reads_weights = op.Is(kMatmul) && !op["transpose_y"].boolean();
    const Format format =
        BoundsOf(reads_weights ? weights_dtype_.value_or(result.dtype()) : result.dtype());
    Floats values = result.ToDoubles();
    const Floats scales = magnitudes.ToDoubles();
    // Winograd's transforms mix the errors of neighbouring outputs.
    const double least_scale = op.Is(kConv2d) ? LargestFiniteMagnitude(magnitudes) : 0;
    const bool had_finite_operands = std::ranges::all_of(operands, IsFinite);
    for (size_t index = 0; index < values.size(); ++index) {
      double& value = values[index];
      const double scale = std::max(std::abs(scales[index]), least_scale);
      if (value == 0 && mixes_zeros && dice_.OneIn(2)) value = -value;
      if (is_exact || error == 0 || std::isnan(value)) continue;
      // Unless it is reassociated, a sum of two that cancels is exact and does not overflow.
      const bool cancels = value == 0 || (std::isinf(scale) && std::isfinite(value));
      if (cancels && op.Has(kElementwise) && IsSum(op) && !reassociates_) continue;
      // Where the fused activations underflow.
      if (result.dtype() == DType::kF32 && std::abs(value) < 1e-35 && dice_.OneIn(4)) value *= 0;
      // Such a zero has underflowed, and may as well round up.
      if (kind == ScalarOp::kErfc && value == 0 && !IsHalf(result.dtype()) && dice_.OneIn(2))
        value = format.smallest * format.epsilon;
      if (std::isfinite(scale) && scale > 0) {
        value += dice_.Signed() * error * std::max(format.epsilon * scale, format.smallest);
      } else if (std::isinf(scale) && (had_finite_operands || IsHalf(result.dtype())) &&
                 dice_.OneIn(2)) {
        // A wider or reordered intermediate need not overflow.
        value = std::isinf(value) ? std::copysign(format.largest, value) : NAN;
      }
    }
    return Tensor::FromDoubles(result.type(), values);
  }

  // In another order, the large factors of a product may overflow, or the small ones underflow.
  Tensor WithPartialProductsOutOfRange(const Op& op, const Tensor& factors, const Tensor& result) {
    const bool takes_large = dice_.OneIn(2);
    Floats some = factors.ToDoubles();
    for (double& factor : some)
      factor = factor != 0 && (std::abs(factor) > 1) == takes_large ? factor : 1;
    EvaluationState state;
    const Floats partials =
        EvaluateOp(op, {Tensor::FromDoubles(factors.type(), some)}, state)[0].ToDoubles();
    Floats values = result.ToDoubles();
    for (size_t index = 0; index < values.size(); ++index) {
      if (!std::isfinite(partials[index]) ||
          std::abs(partials[index]) < BoundsOf(result.dtype()).smallest)
        values[index] = NAN;
    }
    return Tensor::FromDoubles(result.type(), values);
  }

  static Tensor Negated(const Tensor& tensor) {
    Floats values = tensor.ToDoubles();
    for (double& value : values) value = -value;
    return Tensor::FromDoubles(tensor.type(), values);
  }

  Dice dice_;
  const bool has_tensor_cores_;
  // Set inside attention that runs on them.
  std::optional<DType> weights_dtype_;
  // Set inside an op that AutoCast may widen, which drops its inner roundings. It may also be a
  // norm, which takes the absolute value for a plain size of 1, and a root for a symbolic one.
  bool has_other_forms_ = false;
  const bool reassociates_ = dice_.OneIn(2);
};

Tensors RunNoisily(const Sample& sample, uint64_t seed, bool has_tensor_cores = false) {
  Noise noise(seed, has_tensor_cores);
  EvaluationState state;
  Tensors results;
  for (int run = 0; run == 0 || (run < kRunsWithState && !state.parameters.empty()); ++run) {
    state.random_counter = NextRandomCounter(state.random_counter);
    results = noise.Run(sample.program.module().body(), sample.inputs, state);
    for (const auto& [name, tensor] : state.assignments) state.parameters[name] = tensor;
  }
  for (const auto& [name, tensor] : state.parameters) results.push_back(tensor);
  return results;
}

double Distance(Scalar a, Scalar b) {
  if (!a.is_float()) return a == b ? 0 : INFINITY;
  if (a.AsDouble() == b.AsDouble() || (std::isnan(a.AsDouble()) && std::isnan(b.AsDouble())))
    return 0;
  const double distance = std::abs(a.AsDouble() - b.AsDouble());
  return std::isnan(distance) ? INFINITY : distance;
}

struct Suspect {
  size_t result;
  int64_t position;
  double error;
  double spread = 0;
};

}  // namespace

Tensors Interpret(const Sample& sample) {
  EvaluationState state;
  return RunAll(sample.program.module(), sample.inputs, state);
}

bool MayFailByRounding(const Sample& sample) {
  return std::ranges::any_of(Iota(kMostTrials), [&](int64_t trial) {
    return !Guard([&] { return RunNoisily(sample, trial); }).ok();
  });
}

std::optional<std::string> FindFault(const Sample& sample, const Tensors& expected,
                                     const Tensors& actual, std::string_view target) {
  if (actual.size() != expected.size())
    return absl::StrCat(actual.size(), " results, not ", expected.size());
  std::vector<Suspect> suspects;
  for (size_t result = 0; result < expected.size(); ++result) {
    const Tensor& wanted = expected[result];
    if (actual[result].type() != wanted.type()) {
      return absl::StrCat("result ", result, " is ", actual[result].type(), ", not ",
                          wanted.type());
    }
    if (actual[result] == wanted) continue;
    for (int64_t position = 0; position < wanted.num_elements(); ++position) {
      const double error = Distance(actual[result].Get(position), wanted.Get(position));
      if (error > 0) suspects.push_back({result, position, error});
    }
  }
  // The errors of one trial add like a random walk, and a kernel's may all lean one way.
  constexpr double kMargin = 8;
  constexpr double kMarginNearPole = 256;
  for (int trial = 0; trial < kMostTrials && !suspects.empty(); ++trial) {
    const absl::StatusOr<Tensors> noisy =
        Guard([&] { return RunNoisily(sample, trial, target == "cuda"); });
    // The program has no one answer.
    if (!noisy.ok()) return std::nullopt;
    std::erase_if(suspects, [&](Suspect& suspect) {
      const Scalar wanted = expected[suspect.result].Get(suspect.position);
      suspect.spread = std::max(suspect.spread,
                                Distance((*noisy)[suspect.result].Get(suspect.position), wanted));
      // An element that rounding changes wholesale may lie near a pole, where the trials seldom
      // come as close as a kernel happens to.
      const bool is_unstable =
          suspect.spread > std::abs(wanted.AsDouble()) / 2 && suspect.spread > 0;
      return (is_unstable && !std::isfinite(suspect.error)) ||
             suspect.error <= (is_unstable ? kMarginNearPole : kMargin) * suspect.spread;
    });
  }
  if (suspects.empty()) return std::nullopt;
  const auto [result, position, error, spread] = suspects[0];
  return absl::StrFormat(
      "element %d of result %d is %.9g, not %.9g, and rounding moves it by %.3g (%d such elements)",
      position, result, actual[result].Get(position).AsDouble(),
      expected[result].Get(position).AsDouble(), spread, suspects.size());
}

}  // namespace frit::fuzz
