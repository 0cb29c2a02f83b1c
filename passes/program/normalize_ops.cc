#include "frit/passes/support.h"

namespace frit::passes {
namespace {

// On bools, being the same object is being equal. Empty for any other op.
std::string_view ComparisonFor(const Op& op) {
  const auto is_bool = [](const Argument& argument) {
    if (argument.Is<Scalar>())
      return !argument.is_symbolic() && argument.scalar().dtype() == DType::kBool;
    return argument.Is<Value>() && argument.value().dtype() == DType::kBool;
  };
  const Arguments& arguments = op.arguments();
  if (arguments.size() != 2 || !is_bool(arguments[0]) || !is_bool(arguments[1])) return "";
  if (op.name().starts_with("aten.__is__")) return "aten.eq.Tensor";
  return op.name().starts_with("aten.__isnot__") ? "aten.ne.Tensor" : "";
}

Op* CreateNormalized(const Op& op) {
  Module& module = op.module();
  if (op.is_custom_call()) return nullptr;
  if (op.Is("aten.rsub.Tensor")) {
    return &module.Create(GetOp("aten.sub.Tensor"), {op["other"], op["self"], op["alpha"]});
  }
  if (const std::string_view comparison = ComparisonFor(op); !comparison.empty()) {
    return &module.Create(GetOp(comparison), op.arguments());
  }
  const std::string canonical = CanonicalOpName(op.name());
  if (canonical == op.name()) return nullptr;
  if (FindOp(canonical) != nullptr) return &module.CreateByName(canonical, op.named_arguments());
  // An alias with a record of its own must not lose it.
  if (op.def().is_implemented()) return nullptr;
  return &module.CreateUnimplemented(canonical, op.named_arguments(),
                                     SymbolicTypesOf(op.results()));
}

bool Normalize(Op& op, Rewriter& rewriter) {
  const Op* normalized = CreateNormalized(op);
  if (normalized != nullptr) rewriter.Replace(op, normalized->results());
  return normalized != nullptr;
}

const bool kRegistered = RegisterRule("NormalizeOps", PassKind::kProgram,
                                      "Gives each aliased op its canonical name.", Normalize);

}  // namespace
}  // namespace frit::passes
