#include "frit/hlir/kernel/generic_form.h"

#include <algorithm>
#include <bit>
#include <type_traits>

#include "absl/strings/str_cat.h"

namespace frit::hlir {
namespace {

template <typename Number, typename Convert>
FormOver<Number> Converted(const GenericForm& from, const Convert& convert) {
  const auto convert_index = [&](const GenericAffine& index) {
    AffineOver<Number> to{convert(index.constant)};
    for (const auto& [axis, factor] : index.axes) to.axes.emplace_back(axis, convert(factor));
    for (const auto& [id, factor] : index.nodes) to.nodes.emplace_back(id, convert(factor));
    return to;
  };
  FormOver<Number> to{.num_reads = from.num_reads, .is_contraction = from.is_contraction};
  for (const auto& [extent, is_reduction] : from.axes)
    to.axes.push_back({convert(extent), is_reduction});
  for (const GenericNode& node : from.nodes) {
    to.Append({.kind = static_cast<NodeOver<Number>::Kind>(node.kind),
               .dtype = node.dtype,
               .op = node.op,
               .operands = node.operands,
               .constant = node.constant,
               .index = convert_index(node.index),
               .buffer = node.buffer,
               .predicate = node.predicate,
               .limit = convert(node.limit),
               .check = node.check});
  }
  for (const auto& [buffer, index, value, check] : from.stores) {
    to.stores.push_back({buffer, convert_index(index), value, check});
  }
  for (const SymbolicType& type : from.buffers) {
    if constexpr (std::is_same_v<Number, Size>) {
      to.buffers.push_back({type.dtype, {convert(type.num_elements())}});
    } else {
      to.buffers.push_back(type.Pin());
    }
  }
  return to;
}

}  // namespace

KernelForm Pinned(const GenericForm& form) {
  return Converted<int64_t>(form, [](const Size& size) { return size.Pin(); });
}

// A size becomes a power of two times a parameter, since code may rely on whole vectors and lines.
ParametricForm Parametrize(const GenericForm& form) {
  constexpr int64_t kLargestMultiple = 256;
  ParametricForm result;
  Sizes parameters;
  result.form = Converted<Size>(form, [&](const Size& size) -> Size {
    if (size.is_static()) return size.hint();
    int64_t multiple = size.most() < 0 ? -1 : 1;
    while (std::abs(multiple) < kLargestMultiple && ExactQuotient(size, 2 * multiple))
      multiple *= 2;
    const Size argument = size / multiple;
    const auto known = std::ranges::find_if(
        result.arguments, [&](const Size& other) { return Same(other, argument); });
    if (known != result.arguments.end())
      return parameters[known - result.arguments.begin()] * multiple;

    if (result.parameters == nullptr) result.parameters = Symbols::Create();
    // Rounded, so that first calls of about one size share their code.
    const uint64_t typical =
        std::bit_ceil<uint64_t>(std::clamp<int64_t>(argument.estimate(), 1, kMaxElements));
    result.arguments.push_back(argument);
    parameters.push_back(
        result.parameters->Add({.name = absl::StrCat("a", parameters.size()),
                                .hint = static_cast<int64_t>(typical),
                                .least = argument.least() > 0 ? 1 : -kMaxElements}));
    return parameters.back() * multiple;
  });
  return result;
}

std::string ParametricForm::ToString() const {
  std::string text;
  for (const Symbol& symbol : parameters ? parameters->list() : std::vector<Symbol>()) {
    absl::StrAppend(&text, symbol.least > 0 ? "positive " : "", symbol.name, " of about ",
                    symbol.hint, "\n");
  }
  return text + hlir::ToString(form);
}

}  // namespace frit::hlir
