#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "frit/compiler/variants/variant.h"

namespace frit::compiler {

// A variant's executable for one call, and what another call must have in common with that one to
// use it too. Inputs are in their entry's order.
class Binding {
 public:
  Binding(int entry, const Strings& input_names, std::span<const Tensor> inputs,
          std::shared_ptr<const Variant> variant, const Ints& symbol_values);

  int entry() const { return entry_; }
  const Variant& variant() const { return *variant_; }
  const std::shared_ptr<const Variant>& shared_variant() const { return variant_; }
  const Ints& symbol_values() const { return symbol_values_; }
  bool has_stages() const { return !variant_->later_stages().empty(); }
  const std::shared_ptr<const runtime::Executable>& executable() const { return executable_; }

  // Equal for all inputs that it suits.
  static size_t HashOf(std::span<const Tensor> inputs);
  size_t hash() const { return hash_; }
  bool Suits(std::span<const Tensor> inputs) const;

  // The inputs that the executable takes, in its order. Nothing if they are that already.
  template <typename T>
  std::optional<std::vector<T>> Reordered(std::span<const T> inputs) const {
    if (!order_) return std::nullopt;
    std::vector<T> ordered;
    ordered.reserve(order_->size());
    for (int64_t position : *order_) ordered.push_back(inputs[position]);
    return ordered;
  }

 private:
  int entry_;
  std::shared_ptr<const Variant> variant_;
  Ints symbol_values_;
  std::shared_ptr<const runtime::Executable> executable_;
  size_t hash_;
  // Nothing for an input that is absent.
  std::vector<std::optional<TensorType>> types_;
  // By position, the inputs whose values matter.
  std::vector<std::pair<size_t, Tensor>> values_;
  std::optional<Ints> order_;
};

}  // namespace frit::compiler
