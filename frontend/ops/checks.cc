// Assertions.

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

const bool kRegistered = [] {
  Define("_assert_async.default(Tensor self)", AssertTrue, kHasEffects);
  Define("_assert_async.msg(Tensor self, str assert_msg)", AssertTrue, kHasEffects);
  Define(
      "_assert_tensor_metadata.default(Tensor a, int[]? size=None, int[]? stride=None, "
      "DType? dtype=None, Any device=None, Any layout=None)",
      AssertMetadata);
  return true;
}();

}  // namespace
}  // namespace frit::aten
