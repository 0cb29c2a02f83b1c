#include "frit/compiler/check/approximations.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "frit/frontend/quantized/ops.h"
#include "frit/ir/reference/compare.h"
#include "frit/ir/reference/evaluate.h"

namespace frit::compiler {
namespace {

const Op& BehindViews(const Op& op) {
  const Op* source = op.Has(kMovesElements) || op.Is(kCast) ? op.operand(0).producer() : nullptr;
  return source != nullptr ? BehindViews(*source) : op;
}

bool MayApproximate(const Op& op) {
  return op.def().is_composite() || std::ranges::any_of(op.operands(), [](Value operand) {
           return operand.ProducerIf(frontend::kDequantize) ||
                  operand.ProducerIf(frontend::kDequantizeGroups);
         });
}

// A linear layer's name is on the reshape that ends it.
std::string NameOf(Value value) {
  if (!value.name().empty()) return "%" + value.name();
  const Op* user = value.SoleUser();
  return user != nullptr && user->Has(kMovesElements) ? NameOf(user->result()) : "the result";
}

}  // namespace

ApproximationMeter::ApproximationMeter(const Module& module, Tensors inputs)
    : inputs_(std::move(inputs)) {
  for (const Op* op : module.body().AllOps()) {
    for (Value result : op->results()) {
      const std::string lent = absl::StrCat("exact ", own_names_.size());
      own_names_[lent] = result.name();
      result.set_name(lent);
      old_values_.insert(result);
    }
  }
  EvaluationState state{.observer = [&](const Op& op, const Tensors& results) {
    for (Value result : op.results()) exact_[result.name()].push_back(results[result.index()]);
  }};
  Evaluate(module, inputs_, state);
}

std::vector<Approximation> ApproximationMeter::Measure(const Module& module) {
  std::map<std::string, size_t> visits;
  std::map<std::string, double> errors;
  // By name, since a module with symbols is evaluated as a copy.
  absl::flat_hash_set<std::string> kept;
  for (const Op* op : module.body().AllOps()) {
    for (Value result : op->results()) {
      if (old_values_.contains(result)) kept.insert(result.name());
    }
  }
  EvaluationState state{.observer = [&](const Op& op, const Tensors& results) {
    for (Value result : op.results()) {
      const auto exact = exact_.find(result.name());
      const Op& source = BehindViews(op);
      // What else is new comes from exact rewrites, such as a decomposition.
      if (kept.contains(result.name()) || exact == exact_.end() || !MayApproximate(source)) {
        continue;
      }
      const size_t visit = visits[result.name()]++;
      if (visit >= exact->second.size()) continue;
      const Tensor& tensor = results[result.index()];
      double& error = errors[result.name()];
      error = std::max(error, RelativeError(tensor, exact->second[visit]));
      if (error > 0) std::memcpy(tensor.data(), exact->second[visit].data(), tensor.num_bytes());
    }
  }};
  Evaluate(module, inputs_, state);

  std::vector<std::pair<Value, double>> measured;
  for (const Op* op : module.body().AllOps()) {
    for (Value result : op->results()) {
      const auto own = own_names_.find(result.name());
      if (own == own_names_.end()) continue;
      if (errors.contains(own->first)) measured.emplace_back(result, errors[own->first]);
      result.set_name(own->second);
    }
  }
  std::vector<Approximation> found;
  found.reserve(measured.size());
  for (const auto& [value, error] : measured) {
    found.push_back(
        {absl::StrCat(NameOf(value), " of ", BehindViews(*value.producer()).Describe()), error});
  }
  return found;
}

double RelativeError(const Tensor& actual, const Tensor& exact) {
  const Floats got = actual.ToDoubles();
  const Floats wanted = exact.ToDoubles();
  double largest = 0;
  for (size_t index = 0; index < got.size(); ++index) {
    if (got[index] == wanted[index] || (std::isnan(got[index]) && std::isnan(wanted[index])))
      continue;
    const double difference = std::abs(got[index] - wanted[index]);
    largest = std::max(largest, std::isnan(difference) ? INFINITY : difference);
  }
  return largest == 0 ? 0 : largest / LargestFiniteMagnitude(exact);
}

}  // namespace frit::compiler
