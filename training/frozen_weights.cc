#include "frit/training/frozen_weights.h"

#include <algorithm>

#include "frit/frontend/autodiff/rules.h"
#include "frit/ir/error.h"
#include "frit/passes/constants.h"
#include "frit/passes/support.h"

namespace frit::training {

void QuantizeFrozenWeights(Module& module, const TrainingOptions& options) {
  Require(!options.quantize.empty() || options.quantize_skip.empty(),
          "quantize_skip needs quantize");
  if (options.quantize.empty()) return;
  // Inputs stay unrounded on this target, so the step is exactly that of a model with these
  // weights.
  const passes::PassContext context{.target = {"interpreter"},
                                    .quantization = {options.quantize, options.quantize_skip}};
  passes::GetPass("LabelWeights").run(module, context);
  // The pass knows layers only as primitives.
  const auto is_frozen_matrix = [](Value x) {
    return x.rank() == 2 && IsFloat(x.dtype()) && passes::IsConstantExpression(x);
  };
  ApplyRule(module, [&](Op& op, Rewriter& rewriter) {
    if (!op.def().is_composite() || std::ranges::none_of(op.operands(), is_frozen_matrix) ||
        (frontend::HasOwnGradient(op) && !op.Is("aten.embedding.default"))) {
      return false;
    }
    rewriter.Replace(op, op.def().decompose(op));
    return true;
  });
  Require(passes::GetPass("Quantize").run(module, context),
          "quantize needs frozen matrices, and the model has none that are not quantised already");
}

}  // namespace frit::training
