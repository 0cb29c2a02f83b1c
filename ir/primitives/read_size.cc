// The primitive by which a size depends on data.

#include <algorithm>

#include "absl/strings/strip.h"
#include "frit/ir/primitives/support.h"
#include "frit/ir/sizes/data_hints.h"

namespace frit {
namespace {

// A count is most often some dozens. Any other integer is guessed small, since it may be an index.
constexpr int64_t kUsualCount = 64;
constexpr int64_t kUsualInteger = 2;

Size SizeReadBy(const Op& read) {
  return read.module().symbols().Find(read["symbol"].string()).value();
}

SymbolicTypes InferReadSize(const Op& op) {
  if (&op.parent() != &op.module().body())
    Unsupported("a shape cannot depend on data inside a branch or a loop");
  Require(op.operand(0).dtype() == DType::kI64 && op.operand(0).rank() == 0,
          "the size must be i64[], not ", op.operand(0));
  const std::vector<Symbol> symbols = op.module().symbols().list();
  const auto symbol = std::ranges::find(symbols, op["symbol"].string(), &Symbol::name);
  Require(symbol != symbols.end() && symbol->is_from_data, "'", op["symbol"].string(),
          "' is not a symbol from data");
  return {};
}

const bool kRegistered =
    RegisterOp({.schema = "read_size(Tensor value, str symbol)",
                .traits = kHasEffects,
                .evaluate = [](const Op&, const Tensors&, EvaluationState&) -> Tensors {
                  Unsupported("it can run only as part of a whole program");
                },
                .infer_symbolic = InferReadSize});

}  // namespace

Size ReadSize(Value value, int64_t least, Size most) {
  Require(!IsFloat(value.dtype()) && value.numel() == 1, "a size must be one integer, not ", value);
  Module& module = value.module();
  if (&value.block() != &module.body())
    Unsupported("a shape cannot depend on data inside a branch or a loop");
  for (const Op* user : value.users()) {
    if (user->Is(kReadSize)) return SizeReadBy(*user);
  }
  if (Same(most, least)) return least;
  const Value number = Reshape(Cast(value, DType::kI64), {});
  // Its place names it, so that another import of the model finds the same hint.
  const Op* source = number.producer();
  std::string_view place = source == nullptr ? number.name() : source->location().text();
  place = absl::StripSuffix(place.substr(place.rfind('/') + 1), "'");
  const int64_t usual = least == 0 ? kUsualCount : kUsualInteger;
  const Size size =
      DataHints::Add(module.symbols(), {.name = absl::StrCat("n", place.empty() ? "" : "_", place),
                                        .hint = std::max(least, std::min(usual, most.hint())),
                                        .least = least,
                                        .most = most.most()});
  module.Create(GetOp(kReadSize), {number, module.symbols().list().back().name});
  return size;
}

}  // namespace frit
