#include "frit/frontend/import/pt2/binding.h"

#include <algorithm>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "frit/frontend/import/pt2/expression.h"

namespace frit::pt2 {
namespace {

// One number that the caller chooses: an input's size along one axis, or an int input.
struct Choice {
  // Such as "axis 0 of input 'x'".
  std::string description;
  // What the guards may call it.
  Strings guard_names;
  const Json* recorded;
  std::optional<int64_t> given;

  const Json* expression() const { return OptionalField(*recorded, "as_expr"); }
  const std::string& text() const { return AsString(Field(*expression(), "expr_str")); }
  int64_t example() const { return NumberOf(CaseOf(Field(*expression(), "hint")).second).AsInt(); }
};

// For each input that the caller passes, constant ones too, the prefix of its name in the export's
// guards.
Strings GuardNamesOf(const Json& graph_module) {
  const Json* signature = CallSignatureOf(graph_module);
  const Json* parameters = signature ? OptionalField(*signature, "forward_arg_names") : nullptr;
  Strings names;
  // The tree is (args, kwargs).
  for (LeafPath& path : LeafPathsOf(graph_module, "in_spec")) {
    Require(path.steps.size() >= 2, "in_spec must hold the positional and the keyword arguments");
    size_t position = 0;
    if (path.steps[0] == "0" && absl::SimpleAtoi(path.steps[1], &position) && parameters &&
        position < AsArray(*parameters).size()) {
      path.steps[1] = AsString(AsArray(*parameters)[position]);
    }
    names.push_back(absl::StrJoin(path.steps.begin() + 1, path.steps.end(), "_"));
  }
  return names;
}

void CheckInputType(std::string_view name, const Json& metadata, const TensorType& given) {
  const DType dtype = DTypeOf(Field(metadata, "dtype"));
  const Json::array_t& sizes = AsArray(Field(metadata, "sizes"));
  bool fits = given.dtype == dtype && given.shape.size() == sizes.size();
  Strings wanted;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const Json* fixed = OptionalField(sizes[axis], "as_int");
    wanted.push_back(fixed ? absl::StrCat(AsInt(*fixed)) : "?");
    fits = fits && (fixed == nullptr || AsInt(*fixed) == given.shape[axis]);
  }
  Require(fits, "input '", name, "' must be ", dtype, "[", absl::StrJoin(wanted, ","), "], not ",
          given);
}

std::vector<Choice> ChoicesOf(const Json& graph_module, const frontend::LoadOptions& options) {
  const Json& graph = Field(graph_module, "graph");
  const Strings guard_names = GuardNamesOf(graph_module);
  std::vector<Choice> choices;
  size_t position = 0;
  for (const Json& spec : AsArray(Field(Field(graph_module, "signature"), "input_specs"))) {
    const auto [kind, content] = CaseOf(spec);
    position += kind == "constant_input";
    if (kind != "user_input") continue;
    const std::string name(NameOf(Field(content, "arg")));
    // The guards of a strict export name inputs by position.
    const Strings stems = {position < guard_names.size() ? guard_names[position] : name,
                           absl::StrCat("flat_args_", position)};
    ++position;
    if (const Json* number = OptionalField(Field(graph, "sym_int_values"), name)) {
      choices.push_back({absl::StrCat("input '", name, "'"), stems, number});
      if (const auto value = options.input_values.find(name); value != options.input_values.end()) {
        Require(IsInteger(value->second.dtype()) && value->second.num_elements() == 1, "input '",
                name, "' must be one integer, not ", value->second.type());
        choices.back().given = value->second.Get(0).AsInt();
      }
    } else if (const Json* metadata = OptionalField(Field(graph, "tensor_values"), name)) {
      const auto type = options.input_types.find(name);
      if (type != options.input_types.end()) CheckInputType(name, *metadata, type->second);
      const Json::array_t& sizes = AsArray(Field(*metadata, "sizes"));
      for (size_t axis = 0; axis < sizes.size(); ++axis) {
        choices.push_back(
            {absl::StrCat("axis ", axis, " of input '", name, "'"), stems, &sizes[axis]});
        for (std::string& stem : choices.back().guard_names) absl::StrAppend(&stem, "_size_", axis);
        if (type != options.input_types.end()) choices.back().given = type->second.shape[axis];
      }
    }
  }
  return choices;
}

// Binds the expression's one unbound symbol, if it has just one. A derived dimension is a·s + b.
void Solve(const Choice& choice, int64_t target, Symbols& symbols) {
  std::set<std::string> unbound;
  const auto with_unbound_as = [&](int64_t value) {
    const auto lookup = [&](const std::string& symbol) {
      if (!symbols.Find(symbol)) unbound.insert(symbol);
      return symbols.Find(symbol).value_or(value);
    };
    return EvaluateExpression(choice.text(), lookup)->AsDouble();
  };
  const double at_one = with_unbound_as(1);
  const double slope = with_unbound_as(2) - at_one;
  if (unbound.size() != 1 || slope == 0) return;
  const double solution = 1 + (static_cast<double>(target) - at_one) / slope;
  symbols.Bind(*unbound.begin(), Scalar(solution).CastTo(DType::kI64));
}

std::string Abbreviated(std::string_view text) {
  return absl::StrReplaceAll(text, {{", positive=True", ""}, {", integer=True", ""}});
}

void CheckGivenSizes(const std::vector<Choice>& choices, Symbols& symbols) {
  for (const Choice& choice : choices) {
    const std::optional<Scalar> value = symbols.Evaluate(*choice.recorded);
    if (!value) Unsupported("cannot solve for the symbols in ", choice.description);
    if (!choice.given || *choice.given == value->AsInt()) continue;
    for (const Choice& other : choices) {
      if (choice.expression() && other.expression() && other.text() == choice.text() &&
          other.given == value->AsInt()) {
        Fail(choice.description, " is ", *choice.given, ", but must equal ", other.description,
             ", which is ", *other.given);
      }
    }
    Fail(choice.description, " is ", *choice.given, ", but must be ", value->AsInt(),
         choice.expression() ? ", from " + Abbreviated(choice.text()) : "");
  }
}

void CheckRanges(const Json& model, const std::vector<Choice>& choices, const Symbols& symbols) {
  for (const auto& [text, range] : AsObject(Field(model, "range_constraints"))) {
    std::string subject;
    const std::optional<Scalar> value = EvaluateExpression(text, [&](const std::string& symbol) {
      subject = symbol;
      return symbols.Find(symbol);
    });
    if (!value) continue;
    const auto choice = std::ranges::find_if(choices, [&](const Choice& candidate) {
      return subject == text && candidate.expression() &&
             candidate.text().starts_with(absl::StrCat("Symbol('", subject, "'"));
    });
    subject = choice == choices.end() ? "the dimension " + text : choice->description;
    const Json* lowest = OptionalField(range, "min_val");
    const Json* highest = OptionalField(range, "max_val");
    // Export assumes that each dynamic size is at least 2, but PyTorch runs smaller ones too.
    if (lowest && AsInt(*lowest) > 2 && value->AsInt() < AsInt(*lowest)) {
      Fail(subject, " is ", value->AsInt(), ", but the model was exported for at least ",
           AsInt(*lowest));
    }
    if (highest && value->AsInt() > AsInt(*highest)) {
      Fail(subject, " is ", value->AsInt(), ", but the model was exported for at most ",
           AsInt(*highest));
    }
  }
}

const Choice* FindChoice(const std::vector<Choice>& choices, std::string_view guard_name) {
  for (const Choice& choice : choices) {
    if (std::ranges::count(choice.guard_names, guard_name) > 0) return &choice;
  }
  return nullptr;
}

void CheckGuards(const Json& model, const std::vector<Choice>& choices, Symbols& symbols) {
  const Json* guards = OptionalField(model, "guards_code");
  const bool is_example = std::ranges::all_of(choices, [](const Choice& choice) {
    return !choice.given || !choice.expression() || *choice.given == choice.example();
  });
  if (guards == nullptr || is_example) return;
  for (const Json& guard : AsArray(*guards)) {
    std::set<std::string> facts;
    const auto lookup = [&](const std::string& name) -> std::optional<Scalar> {
      const Choice* choice = FindChoice(choices, name);
      // An input that is passed through **kwargs is named by its key.
      if (choice == nullptr) choice = FindChoice(choices, name.substr(name.find('_') + 1));
      if (choice == nullptr) return std::nullopt;
      const int64_t value = symbols.Evaluate(*choice->recorded)->AsInt();
      facts.insert(absl::StrCat(choice->description, " is ", value));
      return value;
    };
    const std::string& text = AsString(guard);
    const std::optional<Scalar> holds = EvaluateExpression(text, lookup);
    // The graph may hold only the branch that the example took.
    if (!holds) {
      Unsupported("the export's condition ", text, " cannot be checked, so the model runs only at ",
                  "its example's sizes: export it with the sizes that you need");
    }
    Require(holds->AsDouble() != 0, "the model was exported on the condition ", text, ", but ",
            absl::StrJoin(facts, " and "));
  }
}

}  // namespace

Symbols BindSymbols(const Json& model, const frontend::LoadOptions& options) {
  const std::vector<Choice> choices = ChoicesOf(Field(model, "graph_module"), options);
  Symbols symbols;
  for (const bool from_example : {false, true}) {
    // Plain symbols go first, so that a mismatch is blamed on the derived size.
    for (const bool plain : {true, false}) {
      for (const Choice& choice : choices) {
        if (choice.expression() && choice.given.has_value() != from_example &&
            choice.text().starts_with("Symbol(") == plain) {
          Solve(choice, from_example ? choice.example() : *choice.given, symbols);
        }
      }
    }
  }
  CheckGivenSizes(choices, symbols);
  CheckRanges(model, choices, symbols);
  CheckGuards(model, choices, symbols);
  return symbols;
}

}  // namespace frit::pt2
