// ATen's softmaxes.

#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

Value Softmax(Value x, const Ints& axes) { return Call(x.module(), "softmax", {x, axes}); }

// A row of -Inf gives zeros.
Value SafeSoftmax(Value x, const Ints& axes) {
  return Call(x.module(), "softmax", {x, axes, true});
}

template <Value (*kNormalize)(Value, const Ints&)>
Value OverDim(const Op& op) {
  const Value self = op["self"].value();
  const DType dtype = DTypeOr(op, Flag(op, "half_to_float") ? DType::kF32 : self.dtype());
  const Value x = Widen(RequireFloat(Cast(self, dtype)));
  return Cast(kNormalize(x, ReducedAxes(x, op["dim"])), dtype);
}

const bool kRegistered = [] {
  // The default overloads are those of the aliases special_softmax and special_log_softmax.
  Define("softmax.int|softmax.default(Tensor self, int dim, DType? dtype=None)", OverDim<Softmax>,
         kPrefersF32);
  Define("log_softmax.int|log_softmax.default(Tensor self, int dim, DType? dtype=None)",
         OverDim<LogSoftmax>, kPrefersF32);
  Define("_softmax.default(Tensor self, int dim, bool half_to_float)", OverDim<Softmax>,
         kPrefersF32);
  Define("_log_softmax.default(Tensor self, int dim, bool half_to_float)", OverDim<LogSoftmax>,
         kPrefersF32);
  Define("_safe_softmax.default(Tensor self, int dim, DType? dtype=None)", OverDim<SafeSoftmax>,
         kPrefersF32);
  return true;
}();

}  // namespace
}  // namespace frit::aten
