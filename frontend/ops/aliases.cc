// ATen's other names for its ops.

#include "absl/strings/str_cat.h"
#include "frit/ir/core/op_def.h"

namespace frit::aten {
namespace {

struct Alias {
  std::string_view name;
  std::string_view canonical;
};

constexpr Alias kWithInPlaceForms[] = {
    {"absolute", "abs"},       {"arccos", "acos"},
    {"arccosh", "acosh"},      {"arcsin", "asin"},
    {"arcsinh", "asinh"},      {"arctan", "atan"},
    {"arctan2", "atan2"},      {"arctanh", "atanh"},
    {"clip", "clamp"},         {"divide", "div"},
    {"fix", "trunc"},          {"greater", "gt"},
    {"greater_equal", "ge"},   {"less", "lt"},
    {"less_equal", "le"},      {"multiply", "mul"},
    {"negative", "neg"},       {"not_equal", "ne"},
    {"subtract", "sub"},       {"swapaxes", "transpose"},
    {"swapdims", "transpose"}, {"true_divide", "div"},
};

constexpr Alias kWithoutInPlaceForms[] = {
    {"adjoint", "mH"},
    {"concat", "cat"},
    {"concatenate", "cat"},
    {"det", "linalg_det"},
    {"ger", "outer"},
    {"inverse", "linalg_inv"},
    {"linalg_matmul", "matmul"},
    {"matrix_exp", "linalg_matrix_exp"},
    {"matrix_power", "linalg_matrix_power"},
    {"moveaxis", "movedim"},
    {"orgqr", "linalg_householder_product"},
    {"row_stack", "vstack"},
    {"special_digamma", "digamma"},
    {"special_erf", "erf"},
    {"special_erfc", "erfc"},
    {"special_erfinv", "erfinv"},
    {"special_exp2", "exp2"},
    {"special_expit", "sigmoid"},
    {"special_expm1", "expm1"},
    {"special_gammainc", "igamma"},
    {"special_gammaincc", "igammac"},
    {"special_gammaln", "lgamma"},
    {"special_i0", "i0"},
    {"special_log1p", "log1p"},
    {"special_log_softmax", "log_softmax"},
    {"special_logit", "logit"},
    {"special_logsumexp", "logsumexp"},
    {"special_multigammaln", "mvlgamma"},
    {"special_polygamma", "polygamma"},
    {"special_psi", "digamma"},
    {"special_round", "round"},
    {"special_sinc", "sinc"},
    {"special_softmax", "softmax"},
    {"special_xlogy", "xlogy"},
};

void Register(const Alias& alias, std::string_view suffix) {
  RegisterOpAlias(absl::StrCat("aten.", alias.name, suffix),
                  absl::StrCat("aten.", alias.canonical, suffix));
}

const bool kRegistered = [] {
  for (const Alias& alias : kWithInPlaceForms) {
    Register(alias, "");
    Register(alias, "_");
  }
  for (const Alias& alias : kWithoutInPlaceForms) Register(alias, "");
  return true;
}();

}  // namespace
}  // namespace frit::aten
