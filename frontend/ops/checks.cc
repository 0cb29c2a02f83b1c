// Assertions, and the ops whose shapes depend on data.

#include "frit/frontend/ops/define.h"

namespace frit::aten {
namespace {

Values AssertTrue(const Op& op) {
  const Argument& message = Optional(op, "assert_msg");
  Assert(AsTensor(op.module(), op["self"], DType::kBool),
         message.is_none() ? "an assertion failed" : message.string());
  return {};
}

// This holds, perhaps by a guard, or fails when the op is made.
Values AssertMetadata(const Op& op) {
  const SymbolicType& type = op["a"].value().symbolic_type();
  const SymbolicType wanted{DTypeOr(op, type.dtype),
                            op["size"].is_none() ? type.shape : op["size"].sizes()};
  Require(type == wanted, "expected ", wanted, ", not ", type);
  return {};
}

Values RefuseDataDependentShape(const Op&) {
  Unsupported("the shape of its result depends on data, and Frit works out shapes before a run");
}

const bool kRegistered = [] {
  Define("_assert_async.default(Tensor self)", AssertTrue, kHasEffects);
  Define("_assert_async.msg(Tensor self, str assert_msg)", AssertTrue, kHasEffects);
  Define(
      "_assert_tensor_metadata.default(Tensor a, int[]? size=None, int[]? stride=None, "
      "DType? dtype=None, Any device=None, Any layout=None)",
      AssertMetadata);
  for (std::string_view signature : {
           "nonzero.default|nonzero_numpy.default|argwhere.default(Tensor self)",
           "where.default(Tensor condition)",
           "masked_select.default(Tensor self, Tensor mask)",
           "bincount.default(Tensor self, Tensor? weights=None, int minlength=0)",
           "_unique2.default(Tensor self, bool sorted=True, bool return_inverse=False, "
           "bool return_counts=False)",
           "unique_dim.default(Tensor self, int dim, bool sorted=True, bool return_inverse=False, "
           "bool return_counts=False)",
           "unique_consecutive.default(Tensor self, bool return_inverse=False, "
           "bool return_counts=False, int? dim=None)",
       }) {
    Define(signature, RefuseDataDependentShape);
  }
  return true;
}();

}  // namespace
}  // namespace frit::aten
