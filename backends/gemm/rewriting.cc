#include "frit/backends/gemm/rewriting.h"

#include <algorithm>
#include <cmath>

#include "frit/hlir/external_api_registry.h"
#include "frit/ir/primitives/views.h"

namespace frit::gemm {
namespace {

// Bounds each walk, so that a pass stays linear on a long chain of views.
constexpr int kMaxViews = 8;

Ints LongAxes(const Sizes& shape) {
  Ints axes = Iota(std::ssize(shape));
  std::erase_if(axes, [&](int64_t axis) { return Same(shape[axis], 1); });
  return axes;
}

}  // namespace

bool RegisterRule(std::string name, passes::PassKind kind, std::string description, Rule rule) {
  const auto run = [rule](Module& module, const passes::PassContext& context) {
    return ApplyRule(module,
                     [&](Op& op, Rewriter& rewriter) { return rule(op, rewriter, context); });
  };
  return passes::RegisterPass({std::move(name), kind, std::move(description), run});
}

bool ReplaceIfAccepted(Op& op, Op& call, Rewriter& rewriter, const passes::PassContext& context) {
  if (!hlir::ExternalApiRegistry::ChooseFor(call, context.target)) {
    EraseIfDead(call);
    return false;
  }
  rewriter.Replace(op, Reshape(call.result(), op.result().sizes()));
  return true;
}

bool WithNoLeftovers(Op& op, absl::FunctionRef<bool()> rule) {
  const Op* last_old = op.previous();
  if (rule()) return true;
  while (op.previous() != last_old) op.previous()->Erase();
  return false;
}

Op* ExclusiveProducer(Value value) {
  for (int views = 0; value.num_uses() == 1 && views < kMaxViews; ++views) {
    if (value.ProducerIf(kReshape) == nullptr) return value.producer();
    value = value.producer()->operand(0);
  }
  return nullptr;
}

std::optional<Ints> OrderOfAxes(const Op& transpose, const Sizes& source) {
  const Sizes& reshaped = transpose.operand(0).sizes();
  const Ints from = LongAxes(source);
  const Ints to = LongAxes(reshaped);
  if (!Same(Permute(source, from), Permute(reshaped, to))) return std::nullopt;
  Ints order = Iota(std::ssize(source));
  auto slot = from.begin();
  for (int64_t axis : AxesOf(transpose)) {
    if (!Same(reshaped[axis], 1)) order[*slot++] = from[std::ranges::find(to, axis) - to.begin()];
  }
  return order;
}

std::optional<Scaled> AsScaled(Value value) {
  const Op* op = value.producer();
  if (op == nullptr || !IsFloat(value.dtype())) return std::nullopt;
  const int sides = op->Is(kMultiply) ? 2 : op->Is(kDivide) ? 1 : 0;
  for (int side = 0; side < sides; ++side) {
    const std::optional<Scalar> number = FillValueOf(op->operand(1 - side));
    if (!number || !Same(op->operand(side).symbolic_type(), value.symbolic_type())) continue;
    return Scaled{op->operand(side), op->Is(kDivide) ? 1 / number->AsDouble() : number->AsDouble()};
  }
  return std::nullopt;
}

bool IsModerate(double scale) { return std::abs(scale) >= 0x1p-14 && std::abs(scale) <= 0x1p14; }

std::optional<Sizes> AddendShape(Value addend, const Sizes& sum, const Sizes& product) {
  if (Same(sum, product)) return addend.sizes();
  const std::optional<SymbolicView> view =
      Reshaped(Broadcast(DenseView(addend.sizes()), sum), product);
  if (!view) return std::nullopt;
  Sizes shape;
  for (size_t axis = 0; axis < product.size(); ++axis) {
    const bool varies = !Same(view->strides[axis], 0);
    if (varies || !shape.empty()) shape.push_back(varies ? product[axis] : 1);
  }
  return shape;
}

Value Unbroadcast(Value value) {
  for (int views = 0; value.ProducerIf(kBroadcastTo) != nullptr && views < kMaxViews; ++views) {
    value = value.producer()->operand(0);
  }
  return value;
}

}  // namespace frit::gemm
