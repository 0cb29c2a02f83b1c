// Quantises the matrices of a model's linear layers and embeddings, on request.

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <tuple>

#include "absl/container/flat_hash_set.h"
#include "frit/hlir/external_api_registry.h"
#include "frit/ir/primitives/views.h"
#include "frit/passes/constants.h"
#include "frit/passes/quantization/layers.h"
#include "frit/passes/quantization/rounding.h"
#include "frit/passes/support.h"

namespace frit::passes {
namespace {

using frontend::kBlockSize;

// A target that has this op multiplies bytes, so its layers round their inputs too.
constexpr std::string_view kGroupedLinear = "grouped_linear";

// The constant that a weight is an exact copy of, or else the weight.
Value BehindWidening(Value weight) {
  const Op* cast = weight.ProducerIf(kCast);
  return cast != nullptr && HoldsEveryValueOf(weight.dtype(), cast->operand(0).dtype())
             ? cast->operand(0)
             : weight;
}

bool IsQuantised(Value weight) {
  for (const Op* op = weight.producer(); op->num_operands() > 0; op = op->operand(0).producer()) {
    if (op->Is(frontend::kDequantizeGroups) || frontend::IsByte(op->operand(0).dtype()))
      return true;
  }
  return IsMadeOfBytes(weight);
}

// A matrix with a row for each word has far more rows than any other layer of its width.
bool IsVocabulary(const WeightView& weight) { return weight.rows >= 4 * weight.depth; }

// A mask, or a table of sines, is looked up as an embedding is, but means little once rounded.
// Unlike learnt vectors, its neighbouring rows are nearly equal, or it holds huge numbers.
bool IsFunctionOfPosition(const WeightView& weight) {
  constexpr int64_t kSamples = 32;
  constexpr double kHuge = 1e3;
  const Tensor table = weight.Arranged(EvaluateConstant(weight.source));
  double near = 0;
  double far = 0;
  for (int64_t sample = 0; sample < kSamples; ++sample) {
    const int64_t row = sample * (weight.rows - 1) / kSamples;
    for (int64_t column = 0; column < weight.depth; ++column) {
      const auto later = [&](int64_t rows) {
        return table.Get((row + rows) % weight.rows * weight.depth + column).AsDouble();
      };
      if (std::abs(later(0)) >= kHuge) return true;
      near += std::pow(later(1) - later(0), 2);
      far += std::pow(later(weight.rows / 2) - later(0), 2);
    }
  }
  return 3 * near < far;
}

// The matmuls whose results reach no other.
absl::flat_hash_set<const Op*> LastProductsOf(const Module& module) {
  absl::flat_hash_set<const Op*> last;
  absl::flat_hash_set<Value> multiplied;
  for (const Op* op : std::views::reverse(module.body().ops())) {
    const bool feeds_product = std::ranges::any_of(
        op->results(), [&](Value result) { return multiplied.contains(result); });
    if (op->Is(kMatmul) && !feeds_product) last.insert(op);
    if (!op->Is(kMatmul) && !feeds_product) continue;
    for (const Value operand : op->operands()) multiplied.insert(operand);
  }
  return last;
}

class Quantizer {
 public:
  Quantizer(Module& module, const PassContext& context)
      : module_(module),
        context_(context),
        pool_(context.pool ? context.pool : runtime::SharedThreadPool()),
        rounds_inputs_(hlir::ExternalApiRegistry::Has(kGroupedLinear, context.target.key)),
        last_products_(LastProductsOf(module)) {}

  bool Run() {
    std::vector<Layer> layers;
    bool has_float_convolution = false;
    for (Op* op : module_.body().AllOps()) {
      has_float_convolution |= op->Is(kConv2d) && IsWanted(*op, op->operand(1));
      std::optional<Layer> layer = LayerOf(*op);
      if (op->Is(kMatmul) && !(layer && IsConstantExpression(layer->weight.source)))
        WarnOfPassedOver(*op);
      // Padding a shorter row to a block would take more memory than its codes save.
      if (!layer || layer->weight.depth < kBlockSize / 2 || !IsWanted(*op, layer->weight.source))
        continue;
      layer->weight.source = BehindWidening(layer->weight.source);
      if (layer->is_lookup && IsFunctionOfPosition(layer->weight)) continue;
      (layer->is_lookup ? looked_up_ : multiplied_).insert(IdentityOf(layer->weight.source));
      layers.push_back(*layer);
    }
    if (has_float_convolution && context_.quantization.calibration.empty() && context_.warn) {
      context_.warn(
          "convolutions are quantised only with a calibration and in f32, so these stay as they "
          "are");
    }
    for (const Layer& layer : layers) Replace(layer);
    context_.note(absl::StrCat(layers.size(), " layers"));
    return !layers.empty();
  }

 private:
  bool IsWanted(const Op& op, Value weight) const {
    return op.result().dtype() != DType::kF64 && IsConstantExpression(weight) &&
           !FillValueOf(weight) && !IsQuantised(weight) && !IsSkipped(op, weight, context_);
  }

  void WarnOfPassedOver(const Op& product) const {
    constexpr int64_t kLeastElements = 4096;
    for (const Value weight : product.operands()) {
      if (!context_.warn || weight.numel().estimate() < kLeastElements ||
          !IsWanted(product, weight))
        continue;
      const Strings names = NamesOfWeight(weight);
      if (names.empty()) continue;
      context_.warn(
          absl::StrCat("'", names[0],
                       "' is not quantised, since it is not one matrix on the right of a product"));
    }
  }

  // The same for all readers of one weight.
  static const void* IdentityOf(Value weight) {
    const Op& op = *weight.producer();
    return op.Is(kConstant) ? DataOf(op).data<void>() : &op;
  }

  RoundingScheme SchemeFor(const Layer& layer) const {
    const void* identity = IdentityOf(layer.weight.source);
    const bool is_tied = (looked_up_.contains(identity) && multiplied_.contains(identity)) ||
                         (layer.is_lookup && NamesOfWeight(layer.weight.source).size() > 1);
    // No later layer averages the errors of the logits, nor does a sum those of a small table.
    const bool is_sensitive = is_tied || (layer.is_lookup ? !IsVocabulary(layer.weight)
                                                          : IsVocabulary(layer.weight) &&
                                                                last_products_.contains(layer.op));
    if (context_.quantization.width == "int8" || is_sensitive)
      return {.bits = 8, .is_rotated = rounds_inputs_};
    return {.bits = 4, .equalises_columns = !layer.is_lookup};
  }

  const RoundedWeight& Rounded(const Layer& layer, const RoundingScheme& scheme) {
    const WeightView& weight = layer.weight;
    RoundedWeight& rounded = rounded_[{IdentityOf(weight.source), weight.rows, weight.depth,
                                       weight.is_transposed, scheme}];
    if (rounded.codes) return rounded;
    std::optional<RoundedWeight> made =
        RoundWeight(weight.Arranged(EvaluateConstant(weight.source)), scheme, *pool_);
    Require(made.has_value(), "cannot quantise the layer at ",
            LocationOfLayer(*layer.op, weight.source).text(),
            ", because a weight is not finite; list it in quantize_skip");
    return rounded = *std::move(made);
  }

  void Replace(const Layer& layer) {
    Op& op = *layer.op;
    const InsertionScope scope(op, LocationOfLayer(op, layer.weight.source));
    const RoundingScheme scheme = SchemeFor(layer);
    const auto& [codes, scales, factors] = Rounded(layer, scheme);
    const Value rows = frontend::Dequantized({.codes = Constant(module_, codes),
                                              .scales = Constant(module_, scales),
                                              .bits = scheme.bits,
                                              .is_rotated = scheme.is_rotated});
    const int64_t padding = rows.size(1) - layer.weight.depth;
    Value result;
    if (layer.is_lookup) {
      result = layer.LookUp(rows);
      if (padding > 0) result = SliceAxis(result, -1, 0, layer.weight.depth);
    } else {
      const MatmulView product = MatmulOf(op);
      Value x = Cast(op.operand(0), DType::kF32);
      if (product.transpose_x) x = SwapAxes(x, -2, -1);
      Sizes after(x.rank(), 0);
      after.back() = padding;
      if (padding > 0) x = Pad(x, Sizes(x.rank(), 0), after, 0);
      const Value multipliers = factors ? Constant(module_, factors) : Value();
      x = rounds_inputs_ ? frontend::RoundBlocks(x, multipliers, scheme.is_rotated)
          : multipliers  ? x * multipliers
                         : x;
      result = Matmul(x, rows, false, true, product.alpha);
    }
    Rewriter().Replace(op, Cast(result, op.result().dtype()));
  }

  Module& module_;
  const PassContext& context_;
  std::shared_ptr<runtime::ThreadPool> pool_;
  bool rounds_inputs_;
  absl::flat_hash_set<const Op*> last_products_;
  absl::flat_hash_set<const void*> looked_up_;
  absl::flat_hash_set<const void*> multiplied_;
  std::map<std::tuple<const void*, int64_t, int64_t, bool, RoundingScheme>, RoundedWeight> rounded_;
};

bool QuantizeMatrices(Module& module, const PassContext& context) {
  const std::string& width = context.quantization.width;
  Require(width == "int8" || width == "int4", "quantize must be int8 or int4, not '", width, "'");
  const bool copied = CopySourcesIntoBlocks(module);
  return Quantizer(module, context).Run() || copied;
}

const bool kRegistered = RegisterPass(
    {.name = "Quantize",
     .kind = PassKind::kProgram,
     .description = "Holds the matrices of linear layers and embeddings in 8 or 4 bits.",
     .run = QuantizeMatrices,
     .is_lossy = true});

}  // namespace
}  // namespace frit::passes
