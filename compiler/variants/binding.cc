#include "frit/compiler/variants/binding.h"

#include <algorithm>

#include "absl/hash/hash.h"
#include "frit/compiler/variants/stand_in.h"
#include "frit/ir/error.h"

namespace frit::compiler {

Binding::Binding(int entry, const Strings& input_names, std::span<const Tensor> inputs,
                 std::shared_ptr<const Variant> variant, const Ints& symbol_values)
    : entry_(entry),
      variant_(std::move(variant)),
      symbol_values_(symbol_values),
      executable_(variant_->Bind(symbol_values)),
      hash_(HashOf(inputs)) {
  const ModelSignature& signature = variant_->pattern().signature();
  Strings by_value = signature.value_inputs;
  for (const Symbol& symbol : signature.symbols->list()) by_value.push_back(symbol.input);
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Tensor& input = inputs[index];
    types_.push_back(input ? std::optional(input.type()) : std::nullopt);
    if (input && std::ranges::count(by_value, input_names[index]) > 0) {
      values_.emplace_back(index, input.Clone());
    }
  }
  if (std::ranges::equal(signature.inputs, input_names, {}, &ModelSignature::Port::name)) return;
  Ints& order = order_.emplace();
  for (const ModelSignature::Port& port : signature.inputs) {
    order.push_back(std::ranges::find(input_names, port.name) - input_names.begin());
    Require(order.back() < std::ssize(inputs), "the program takes an input '", port.name,
            "', which its entry does not name");
  }
}

size_t Binding::HashOf(std::span<const Tensor> inputs) {
  size_t hash = 0;
  for (const Tensor& input : inputs) hash = absl::HashOf(hash, input.shape());
  return hash;
}

bool Binding::Suits(std::span<const Tensor> inputs) const {
  const auto has_type = [](const Tensor& input, const std::optional<TensorType>& type) {
    return type ? input && input.type() == *type : !input;
  };
  const auto has_value = [&](const auto& value) {
    return !IsStandIn(inputs[value.first]) && inputs[value.first] == value.second;
  };
  return std::ranges::equal(inputs, types_, has_type) && std::ranges::all_of(values_, has_value);
}

}  // namespace frit::compiler
