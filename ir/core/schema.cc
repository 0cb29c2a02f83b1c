#include "frit/ir/core/schema.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "frit/ir/error.h"

namespace frit {
namespace {

using Parameter = Schema::Parameter;

// The argument as the parameter's type wants it, or nothing if it is of another kind.
std::optional<Argument> Coerce(const Parameter& parameter, Argument argument) {
  const std::string_view type = parameter.type;
  const auto keep_if = [&](bool fits) {
    return fits ? std::optional(std::move(argument)) : std::nullopt;
  };
  if (type == "Any") return argument;
  if (argument.is_none()) return keep_if(parameter.takes_none);
  if (type == "Tensor") return keep_if(argument.Is<Value>());
  if (type == "Operand") return keep_if(argument.Is<Value>() || argument.Is<Scalar>());
  if (type == "Scalar") return keep_if(argument.Is<Scalar>());
  if (type == "str") return keep_if(argument.Is<std::string>());
  if (type == "DType") return keep_if(argument.Is<DType>());
  if (type == "Data") return keep_if(argument.Is<Tensor>() && argument.tensor());

  const bool is_integer = argument.Is<Scalar>() && !std::get<Scalar>(argument.hints()).is_float();
  if (type == "bool") return is_integer ? Argument(argument.boolean()) : keep_if(false);
  if (type == "int") return is_integer ? Argument(argument.size()) : keep_if(false);
  if (type == "float") return argument.Is<Scalar>() ? Argument(argument.real()) : keep_if(false);
  if (type == "int[]") {
    return is_integer ? Argument(Sizes{argument.size()}) : keep_if(argument.Is<Ints>());
  }
  if (type == "float[]") {
    if (argument.Is<Ints>()) return Floats(argument.ints().begin(), argument.ints().end());
    return keep_if(argument.Is<Floats>());
  }

  // Text cannot tell one empty list from another.
  const bool is_empty_list = argument.Is<Ints>() && argument.ints().empty();
  if (type == "str[]") return is_empty_list ? Argument(Strings()) : keep_if(argument.Is<Strings>());
  Require(type == "Tensor[]" || type == "Tensor?[]", "unknown parameter type '", type, "'");
  if (is_empty_list) return Values();
  return keep_if(argument.Is<Values>() &&
                 (type == "Tensor?[]" || std::ranges::count(argument.values(), Value()) == 0));
}

Argument Checked(const Parameter& parameter, Argument argument) {
  const std::string_view kind = argument.KindName();
  std::optional<Argument> coerced = Coerce(parameter, std::move(argument));
  Require(coerced.has_value(), "argument '", parameter.name, "' must be ", parameter.type, ", not ",
          kind);
  return *std::move(coerced);
}

const Argument& DefaultOf(const Parameter& parameter) {
  Require(parameter.default_value.has_value(), "argument '", parameter.name, "' is missing");
  return *parameter.default_value;
}

Argument ParseDefault(std::string_view text) {
  int64_t integer = 0;
  double real = 0;
  if (text == "None") return {};
  if (text == "True" || text == "False") return text == "True";
  if (absl::SimpleAtoi(text, &integer)) return integer;
  if (absl::SimpleAtod(text, &real)) return real;
  if (std::optional<DType> dtype = ParseDType(text)) return *dtype;
  if (absl::ConsumePrefix(&text, "'") && absl::ConsumeSuffix(&text, "'")) return text;
  Require(absl::ConsumePrefix(&text, "[") && absl::ConsumeSuffix(&text, "]"), "bad default ", text);
  Ints list;
  for (std::string_view item : absl::StrSplit(text, ',', absl::SkipEmpty())) {
    list.push_back(ParseDefault(item).integer());
  }
  return list;
}

Parameter ParseParameter(std::string_view text) {
  auto [declaration, default_text] =
      std::pair<std::string_view, std::string_view>(absl::StrSplit(text, '='));
  auto [type, name] =
      std::pair<std::string_view, std::string_view>(absl::StrSplit(declaration, ' '));
  Require(!name.empty(), "parameter '", text, "' needs a type and a name");
  Parameter parameter{.name = std::string(name)};
  parameter.takes_none = absl::ConsumeSuffix(&type, "?");
  parameter.type = type;
  if (!default_text.empty()) {
    parameter.default_value = Checked(parameter, ParseDefault(default_text));
  }
  return parameter;
}

}  // namespace

Schema::Schema(std::string_view signature) {
  const size_t open = signature.find('(');
  Require(open != std::string_view::npos && signature.ends_with(')'), "bad schema ", signature);
  name_ = signature.substr(0, open);
  const std::string_view list = signature.substr(open + 1, signature.size() - open - 2);
  // A list in a default has no space after its commas.
  for (std::string_view text : absl::StrSplit(list, ", ", absl::SkipEmpty())) {
    if (text != "*") parameters_.push_back(ParseParameter(absl::StripAsciiWhitespace(text)));
  }
}

Schema::Schema(std::string name, std::vector<Parameter> parameters)
    : name_(std::move(name)), parameters_(std::move(parameters)) {}

int Schema::Find(std::string_view parameter_name) const {
  for (int index = 0; index < std::ssize(parameters_); ++index) {
    if (parameters_[index].name == parameter_name) return index;
  }
  return -1;
}

Arguments Schema::Bind(Arguments leading) const {
  Require(leading.size() <= parameters_.size(), "takes ", parameters_.size(), " arguments, not ",
          leading.size());
  for (size_t index = 0; index < leading.size(); ++index) {
    leading[index] = Checked(parameters_[index], std::move(leading[index]));
  }
  while (leading.size() < parameters_.size()) {
    leading.push_back(DefaultOf(parameters_[leading.size()]));
  }
  return leading;
}

Arguments Schema::BindByName(NamedArguments named) const {
  Arguments bound(parameters_.size());
  std::vector<bool> given(parameters_.size());
  // Some of ATen's aliases name their tensors `self` and so on, where the op itself does not. Later
  // versions of PyTorch rename `grad` to `grad_output`.
  const std::string first = named.empty() ? "" : named[0].first;
  const bool is_renamed = name_.starts_with("aten.") && Find(first) < 0 &&
                          (first == "self" || (first == "grad_output" && Find("grad") == 0));
  for (size_t position = 0; position < named.size(); ++position) {
    auto& [name, argument] = named[position];
    int index = Find(name);
    if (index < 0 && is_renamed && position < parameters_.size() && argument.Is<Value>())
      index = static_cast<int>(position);
    if (index < 0) {
      std::string known;
      for (const Parameter& parameter : parameters_) {
        absl::StrAppend(&known, known.empty() ? "" : ", ", parameter.name);
      }
      Fail("has no argument '", name, "'; it takes (", known, ")");
    }
    Require(!given[index], "argument '", name, "' is given twice");
    given[index] = true;
    bound[index] = Checked(parameters_[index], std::move(argument));
  }
  for (size_t index = 0; index < bound.size(); ++index) {
    if (!given[index]) bound[index] = DefaultOf(parameters_[index]);
  }
  return bound;
}

}  // namespace frit
