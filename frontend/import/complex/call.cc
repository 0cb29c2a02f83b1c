#include "frit/frontend/import/complex/call.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "frit/frontend/import/complex/rules.h"
#include "frit/frontend/import/default_dtype.h"

namespace frit::complex_ops {
namespace {

struct Entry {
  Results (*build)(const Call&);
  bool is_always_complex;
};

std::string_view SymbolOf(std::string_view op_name) {
  return absl::ConsumePrefix(&op_name, "aten.") ? op_name.substr(0, op_name.find('.')) : "";
}

const Entry* FindRule(std::string_view op_name) {
  static const auto* table = [] {
    auto* entries = new std::map<std::string_view, Entry>;
    for (const auto family : {LinearRules, ElementwiseRules, ConversionRules, TransformRules}) {
      for (const Rule& rule : family()) {
        for (std::string_view symbol : absl::StrSplit(rule.symbols, ' '))
          (*entries)[symbol] = {rule.build, family == ConversionRules || family == TransformRules};
      }
    }
    return entries;
  }();
  const auto found = table->find(SymbolOf(op_name));
  return found == table->end() ? nullptr : &found->second;
}

}  // namespace

bool IsAlwaysComplex(std::string_view op_name) {
  const Entry* rule = FindRule(op_name);
  return rule != nullptr && rule->is_always_complex;
}

Results Call::Build() const {
  const Entry* rule = FindRule(name);
  if (rule == nullptr || !(*this)["out"].is_none()) Refuse();
  Require(!inputs.empty(), "it needs an argument");
  return rule->build(*this);
}

std::string_view Call::symbol() const { return SymbolOf(name); }

const Input& Call::Find(std::string_view parameter) const {
  static const auto* absent = new Input;
  const auto found = std::ranges::find(inputs, parameter, &Input::name);
  return found == inputs.end() ? *absent : *found;
}

Value PartOf(Value pairs, Part part) {
  Require(pairs.rank() > 0 && pairs.dim(-1) == 2, "complex numbers need a last axis of two, not ",
          pairs);
  const int64_t last = pairs.rank() - 1;
  const Op* joined = pairs.ProducerIf(kConcat);
  const bool has_parts =
      joined != nullptr && joined->num_operands() == 2 && Same(joined->operand(0).dim(last), 1);
  return has_parts ? aten::Squeezed(joined->operand(part), last) : aten::PartOf(pairs, part);
}

Argument PartOf(const Input& input, Part part) {
  const auto of_tensor = [&](Value x, size_t index) {
    if (input.IsComplex(index)) return PartOf(x, part);
    return part == kReal ? x : Fill(x.module(), x.sizes(), 0, x.dtype());
  };
  const Argument& given = input.argument;
  if (given.Is<Value>()) return of_tensor(given.value(), 0);
  if (given.Is<Values>()) {
    Values parts;
    for (Value x : given.values()) parts.push_back(x ? of_tensor(x, parts.size()) : x);
    return parts;
  }
  if (input.IsComplex()) return given.floats().at(part);
  return part == kReal || given.is_none() ? given : Argument(0);
}

Op& CreateLike(const Call& call, const Arguments& arguments) {
  NamedArguments named;
  for (const Input& input : call.inputs) named.emplace_back(input.name, arguments[named.size()]);
  if (FindOp(call.name) == nullptr) Refuse();
  return aten::CreateWithDefaultDType(call.module, call.name, std::move(named), call.default_dtype);
}

}  // namespace frit::complex_ops
