#include "frit/frontend/import/pt2/aten_rules.h"

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "frit/frontend/import/pt2/layout.h"
#include "frit/ir/error.h"

namespace frit::pt2 {
namespace {

bool IsOneOf(std::string_view op_name, std::string_view symbols) {
  const std::string_view symbol = AtenSymbolOf(op_name);
  for (const std::string_view candidate : absl::StrSplit(symbols, ' ')) {
    if (candidate == symbol) return true;
  }
  return false;
}

std::string_view OverloadOf(std::string_view op_name) {
  return op_name.substr(op_name.rfind('.') + 1);
}

// With one operand and nothing to sum, einsum only permutes axes and takes diagonals.
bool IsViewEinsum(const Op& op) {
  if (op.num_operands() != 1) return false;
  const std::string& equation = op["equation"].string();
  const size_t arrow = equation.find("->");
  if (arrow == std::string::npos) return op.result().rank() == op.operand(0).rank();
  return equation.substr(0, arrow).find_first_not_of(equation.substr(arrow) + " ") ==
         std::string::npos;
}

}  // namespace

std::string_view AtenSymbolOf(std::string_view op_name) {
  return absl::ConsumePrefix(&op_name, "aten.") ? op_name.substr(0, op_name.find('.')) : "";
}

std::optional<std::string> FunctionalFormOf(std::string_view op_name) {
  static constexpr std::pair<std::string_view, std::string_view> kIrregular[] = {
      {"aten.bernoulli_.float", "aten.bernoulli.p"},
      {"aten.float_power_.Scalar", "aten.float_power.Tensor_Scalar"},
      {"aten.float_power_.Tensor", "aten.float_power.Tensor_Tensor"},
      {"aten.floor_divide_.Tensor", "aten.floor_divide.default"},
      {"aten.ldexp_.default", "aten.ldexp.Tensor"},
      {"aten.normal_.default", "aten.normal_functional.default"},
      {"aten.pow_.Scalar", "aten.pow.Tensor_Scalar"},
      {"aten.pow_.Tensor", "aten.pow.Tensor_Tensor"},
      {"aten.transpose_.default", "aten.transpose.int"}};
  std::string_view symbol = AtenSymbolOf(op_name);
  if (!symbol.ends_with('_')) return std::nullopt;
  for (const auto& [in_place, functional] : kIrregular) {
    if (op_name == in_place) return std::string(functional);
  }
  if (IsOneOf(op_name, "__iand__ __ior__ __ixor__ __ilshift__ __irshift__")) {
    return absl::StrCat("aten.__", symbol.substr(3), ".", OverloadOf(op_name));
  }
  // The last two change the storage itself, which no value describes.
  if (symbol.ends_with("__") || IsOneOf(op_name, "resize_ set_")) return std::nullopt;
  symbol.remove_suffix(1);
  return absl::StrCat("aten.", symbol, ".", OverloadOf(op_name));
}

std::optional<std::string> FunctionalFormOfOut(std::string_view op_name) {
  const std::string_view overload = OverloadOf(op_name);
  const Strings candidates = overload == "out"
                                 ? Strings{"default", "Tensor"}
                                 : Strings{std::string(absl::StripSuffix(overload, "_out"))};
  for (const std::string& candidate : candidates) {
    std::string name = absl::StrCat("aten.", AtenSymbolOf(op_name), ".", candidate);
    if (FindOp(name) != nullptr) return name;
  }
  return std::nullopt;
}

bool AlwaysReturnsViews(std::string_view op_name) {
  return IsOneOf(op_name,
                 "_conj _reshape_alias _unsafe_view alias as_strided atleast_1d atleast_2d "
                 "atleast_3d broadcast_tensors broadcast_to chunk conj detach diagonal dsplit "
                 "expand expand_as hsplit imag lift_fresh linalg_diagonal mH mT matrix_H meshgrid "
                 "movedim narrow numpy_T permute positive real resolve_conj resolve_neg select "
                 "slice split split_with_sizes squeeze t tensor_split transpose unbind unflatten "
                 "unfold unsafe_chunk unsafe_split unsafe_split_with_sizes unsqueeze view view_as "
                 "view_as_complex view_as_real vsplit");
}

bool MayViewOrCopy(const Op& op) {
  return IsOneOf(
      CanonicalOpName(op.name()),
      "conj_physical contiguous flatten ravel reshape reshape_as sum_to_size to type_as");
}

bool ReturnsView(const Op& op, const StridedShape& operand, const StridedShape& result) {
  const std::string name = CanonicalOpName(op.name());
  if (AlwaysReturnsViews(name)) return true;
  if (IsOneOf(name, "reshape reshape_as flatten")) {
    return CanReshapeInPlace(operand.shape, operand.strides, result.shape);
  }
  if (IsOneOf(name, "ravel")) return IsRowMajor(operand.shape, operand.strides);
  if (IsOneOf(name, "einsum")) return IsViewEinsum(op);

  // The rest return the operand itself when they have nothing to do.
  if (op.result().dtype() != op.operand(0).dtype()) return false;
  if (IsOneOf(name, "dropout feature_dropout alpha_dropout feature_alpha_dropout")) {
    return !op["train"].boolean() || op["p"].real() == 0;
  }
  if (IsOneOf(name, "to") && op["copy"].boolean()) return false;
  return IsOneOf(name, "to contiguous type_as sum_to_size conj_physical") &&
         operand.shape == result.shape &&
         HaveSameStrides(operand.shape, operand.strides, result.strides);
}

bool ReturnsItsOperand(const Op& op, Value operand, Value result) {
  return IsOneOf(CanonicalOpName(op.name()),
                 "alpha_dropout atleast_1d atleast_2d atleast_3d broadcast_tensors conj "
                 "conj_physical contiguous dropout feature_alpha_dropout feature_dropout flatten "
                 "lift_fresh positive real resolve_conj resolve_neg sum_to_size to type_as") &&
         result.symbolic_type() == operand.symbolic_type();
}

bool IsLoweredByAutocast(std::string_view op_name) {
  return IsOneOf(op_name,
                 "_convolution addbmm addmm addmv addr baddbmm bmm conv1d conv2d conv3d "
                 "conv_transpose1d conv_transpose2d conv_transpose3d convolution einsum "
                 "inner linalg_multi_dot linalg_vecdot linear lstm matmul mm mv prelu "
                 "scaled_dot_product_attention tensordot");
}

}  // namespace frit::pt2
