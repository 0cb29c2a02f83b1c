#include "frit/compiler/check/known_results.h"

#include <algorithm>
#include <memory>

namespace frit::compiler {
namespace {

constexpr int64_t kMostBytes = int64_t{2} << 30;

bool DependsOnlyOnOperands(const Op& op) {
  return op.num_operands() > 0 && op.blocks().empty() && !op.Has(kRandom) && !op.Has(kHasEffects) &&
         std::ranges::none_of(op.arguments(), &Argument::is_symbolic);
}

}  // namespace

Tensor KnownResults::Kept(const Tensor& tensor) {
  if (kept_.contains({tensor.data(), tensor.num_bytes()})) return tensor;
  const std::string_view bytes(tensor.data<char>(), tensor.num_bytes());
  if (const auto found = by_bytes_.find(bytes); found != by_bytes_.end()) {
    return Tensor(tensor.type(), found->second.data(), std::make_shared<Tensor>(found->second));
  }
  if (bytes_ + tensor.num_bytes() > kMostBytes) return {};
  bytes_ += tensor.num_bytes();
  kept_.emplace(tensor.data(), tensor.num_bytes());
  return by_bytes_[bytes] = tensor;
}

Tensors KnownResults::operator()(const Op& op, const Tensors& operands, EvaluationState& state) {
  const auto evaluate = [&] { return op.def().evaluate(op, operands, state); };
  if (!DependsOnlyOnOperands(op)) return evaluate();
  Call call{&op.def(), op.arguments()};
  for (Argument& argument : call.arguments) {
    if (argument.Is<Value>()) argument = true;
    if (argument.Is<Values>()) argument = std::ssize(argument.values());
  }
  std::vector<const void*> addresses;
  for (const Tensor& operand : operands) {
    if (!call.operands.emplace_back(Kept(operand))) return evaluate();
    addresses.push_back(call.operands.back().data());
  }
  for (const Call& earlier : calls_[addresses]) {
    if (earlier.def == call.def && earlier.arguments == call.arguments &&
        std::ranges::equal(earlier.operands, call.operands, {}, &Tensor::type, &Tensor::type)) {
      return earlier.results;
    }
  }
  const Tensors results = evaluate();
  for (const Tensor& result : results) {
    if (!call.results.emplace_back(Kept(result))) return results;
  }
  return calls_[addresses].emplace_back(std::move(call)).results;
}

}  // namespace frit::compiler
