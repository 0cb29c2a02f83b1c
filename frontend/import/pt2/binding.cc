#include "frit/frontend/import/pt2/binding.h"

#include <algorithm>
#include <array>
#include <set>

#include "absl/strings/match.h"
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
  std::string input;
  // Nothing for an int input.
  std::optional<size_t> axis;

  const Json* expression() const { return OptionalField(*recorded, "as_expr"); }
  const std::string& text() const { return AsString(Field(*expression(), "expr_str")); }
  bool is_plain_symbol() const { return expression() && text().starts_with("Symbol("); }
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
  Json::array_t sizes = AsArray(Field(metadata, "sizes"));
  const bool is_complex = IsComplexDType(Field(metadata, "dtype"));
  if (is_complex) sizes.push_back({{"as_int", 2}});
  bool fits = given.dtype == dtype && given.shape.size() == sizes.size();
  Strings wanted;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const Json* fixed = OptionalField(sizes[axis], "as_int");
    wanted.push_back(fixed ? absl::StrCat(AsInt(*fixed)) : "?");
    fits = fits && (fixed == nullptr || AsInt(*fixed) == given.shape[axis]);
  }
  Require(fits, "input '", name, "' must be ", dtype, "[", absl::StrJoin(wanted, ","), "]",
          is_complex ? ", with the parts of its complex numbers in the last axis" : "", ", not ",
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
      choices.push_back({absl::StrCat("input '", name, "'"), stems, number, {}, name});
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
        choices.push_back({absl::StrCat("axis ", axis, " of input '", name, "'"),
                           stems,
                           &sizes[axis],
                           {},
                           name,
                           axis});
        for (std::string& stem : choices.back().guard_names) absl::StrAppend(&stem, "_size_", axis);
        if (type != options.input_types.end()) choices.back().given = type->second.shape[axis];
      }
    }
  }
  return choices;
}

// Binds the expression's one unbound symbol, if it has just one. A derived dimension is a·s + b.
void Solve(const Choice& choice, int64_t target, SymbolTable& symbols) {
  std::set<std::string> unbound;
  const auto with_unbound_as = [&](int64_t value) {
    const auto lookup = [&](const std::string& symbol) {
      if (!symbols.Find(symbol)) unbound.insert(symbol);
      return symbols.Find(symbol).value_or(Size(value));
    };
    return EvaluateExpression(choice.text(), lookup)->hint().AsDouble();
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

void CheckGivenSizes(const std::vector<Choice>& choices, SymbolTable& symbols) {
  for (const Choice& choice : choices) {
    const std::optional<Number> number = symbols.Evaluate(*choice.recorded);
    if (!number) Unsupported("cannot solve for the symbols in ", choice.description);
    const int64_t value = number->hint().AsInt();
    if (!choice.given || *choice.given == value) continue;
    for (const Choice& other : choices) {
      if (choice.expression() && other.expression() && other.text() == choice.text() &&
          other.given == value) {
        Fail(choice.description, " is ", *choice.given, ", but must equal ", other.description,
             ", which is ", *other.given);
      }
    }
    Fail(choice.description, " is ", *choice.given, ", but must be ", value,
         choice.expression() ? ", from " + Abbreviated(choice.text()) : "");
  }
}

// Export assumes that each dynamic size is at least 2, but PyTorch runs smaller ones too.
std::optional<int64_t> LowestIn(const Json& range) {
  const Json* lowest = OptionalField(range, "min_val");
  return lowest && AsInt(*lowest) > 2 ? std::optional(AsInt(*lowest)) : std::nullopt;
}

std::optional<int64_t> HighestIn(const Json& range) {
  const Json* highest = OptionalField(range, "max_val");
  return highest ? std::optional(AsInt(*highest)) : std::nullopt;
}

void CheckRanges(const Json& model, const std::vector<Choice>& choices,
                 const SymbolTable& symbols) {
  for (const auto& [text, range] : AsObject(Field(model, "range_constraints"))) {
    std::string subject;
    const GuardCause cause(GuardCause::kOp, "the export's ranges");
    const std::optional<Number> value = EvaluateExpression(text, [&](const std::string& symbol) {
      subject = symbol;
      return symbols.Find(symbol);
    });
    if (!value) continue;
    const auto choice = std::ranges::find_if(choices, [&](const Choice& candidate) {
      return subject == text && candidate.expression() &&
             candidate.text().starts_with(absl::StrCat("Symbol('", subject, "'"));
    });
    subject = choice == choices.end() ? "the dimension " + text : choice->description;
    const Size size = value->AsSize();
    if (const std::optional<int64_t> lowest = LowestIn(range); lowest && size < *lowest) {
      Fail(subject, " is ", size.hint(), ", but the model was exported for at least ", *lowest);
    }
    if (const std::optional<int64_t> highest = HighestIn(range); highest && size > *highest) {
      Fail(subject, " is ", size.hint(), ", but the model was exported for at most ", *highest);
    }
  }
}

const Choice* FindChoice(const std::vector<Choice>& choices, std::string_view guard_name) {
  for (const Choice& choice : choices) {
    if (std::ranges::count(choice.guard_names, guard_name) > 0) return &choice;
  }
  return nullptr;
}

void CheckGuard(const std::string& text, const std::vector<Choice>& choices, SymbolTable& symbols) {
  std::set<std::string> facts;
  const auto lookup = [&](const std::string& name) -> std::optional<Number> {
    const Choice* choice = FindChoice(choices, name);
    // An input that is passed through **kwargs is named by its key.
    if (choice == nullptr) choice = FindChoice(choices, name.substr(name.find('_') + 1));
    if (choice == nullptr) return std::nullopt;
    const Number value = *symbols.Evaluate(*choice->recorded);
    facts.insert(absl::StrCat(choice->description, " is ", value.hint().AsInt()));
    return value;
  };
  const std::optional<Number> holds = EvaluateExpression(text, lookup);
  // The graph may hold only the branch that the example took.
  if (!holds) {
    Unsupported("the export's condition ", text, " cannot be checked, so the model runs only at ",
                "its example's sizes: export it with the sizes that you need");
  }
  Require(holds->Decide(), "the model was exported on the condition ", text, ", but ",
          absl::StrJoin(facts, " and "));
}

void CheckGuards(const Json& model, const std::vector<Choice>& choices, SymbolTable& symbols) {
  const Json* guards = OptionalField(model, "guards_code");
  if (guards == nullptr) return;
  const bool is_example = std::ranges::all_of(choices, [](const Choice& choice) {
    return !choice.given || !choice.expression() || *choice.given == choice.example();
  });
  for (const Json& guard : AsArray(*guards)) {
    const std::string description = absl::StrCat("the export's condition ", AsString(guard));
    const GuardCause cause(GuardCause::kOp, description);
    const absl::Status status = Guard([&] { CheckGuard(AsString(guard), choices, symbols); });
    if (status.ok()) continue;
    if (!is_example) OrThrow(status);
    for (const Choice& choice : choices) symbols.Evaluate(*choice.recorded)->Pin();
  }
}

SymbolTable SolveForSymbols(const std::vector<Choice>& choices) {
  SymbolTable symbols;
  for (const bool from_example : {false, true}) {
    // Plain symbols go first, so that a mismatch is blamed on the derived size.
    for (const bool plain : {true, false}) {
      for (const Choice& choice : choices) {
        if (choice.expression() && choice.given.has_value() != from_example &&
            choice.is_plain_symbol() == plain) {
          Solve(choice, from_example ? choice.example() : *choice.given, symbols);
        }
      }
    }
  }
  CheckGivenSizes(choices, symbols);
  return symbols;
}

std::set<std::string> SymbolsIn(const Choice& choice) {
  std::set<std::string> names;
  if (!choice.expression()) return names;
  EvaluateExpression(choice.text(), [&](const std::string& name) -> std::optional<Number> {
    names.insert(name);
    return std::nullopt;
  });
  return names;
}

// Whether a call's size gives the value of the choice's one symbol, as for a·s + b.
bool ShowsItsSymbol(const Choice& choice) {
  const auto has = [&](const char* function) { return absl::StrContains(choice.text(), function); };
  return choice.is_plain_symbol() ||
         (choice.axis && SymbolsIn(choice).size() == 1 &&
          std::ranges::none_of(std::array{"Div", "Mod", "Pow", "Max", "Min", "ToInt"}, has));
}

// A file keeps only PyTorch's own name for a `Dim`, such as s77. So it is named for where it shows.
std::string NameFor(const Choice& choice) {
  if (!choice.axis) return choice.input;
  return absl::StrCat(choice.input, "_", *choice.axis, choice.is_plain_symbol() ? "" : "_root");
}

SymbolTable AddSymbols(const Json& model, const std::vector<Choice>& choices, SymbolTable& hints,
                       const frontend::LoadOptions& options, Symbols& symbols) {
  const auto add = [&](const Choice& choice, const std::string& name, const Number& hint) {
    Symbol symbol{.name = NameFor(choice), .hint = hint.hint().AsInt()};
    if (!choice.axis) symbol.input = choice.input;
    if (!choice.axis || symbol.hint < 0) symbol.least = -kMaxElements;
    if (const Json* range = OptionalField(Field(model, "range_constraints"), name)) {
      symbol.least = LowestIn(*range).value_or(symbol.least);
      symbol.most = HighestIn(*range).value_or(symbol.most);
    }
    return symbols.Add(std::move(symbol));
  };
  SymbolTable table;
  for (const bool plain : {true, false}) {
    for (const Choice& choice : choices) {
      if (!choice.expression() || choice.is_plain_symbol() != plain || !ShowsItsSymbol(choice) ||
          (!choice.axis && !TypeOfSymbolicInt(choice.input, options))) {
        continue;
      }
      const std::string name = *SymbolsIn(choice).begin();
      if (!table.Find(name)) table.Bind(name, add(choice, name, *hints.Find(name)));
    }
  }
  for (const Choice& choice : choices) {
    for (const std::string& name : SymbolsIn(choice)) table.Bind(name, *hints.Find(name));
  }
  // An int input that must equal other sizes has a symbol too, so that each call checks it.
  const GuardCause cause(GuardCause::kOp, "the export's equalities");
  for (const Choice& choice : choices) {
    if (choice.axis || !TypeOfSymbolicInt(choice.input, options) ||
        std::ranges::count(symbols.list(), choice.input, &Symbol::input) > 0) {
      continue;
    }
    const Number wanted = *table.Evaluate(*choice.recorded);
    EqualWithoutPinning(add(choice, "", wanted), wanted.AsSize());
  }
  return table;
}

}  // namespace

SymbolTable BindSymbols(const Json& model, const frontend::LoadOptions& options, Module& module) {
  const std::vector<Choice> choices = ChoicesOf(Field(model, "graph_module"), options);
  SymbolTable symbols = SolveForSymbols(choices);
  CheckRanges(model, choices, symbols);
  if (options.symbolic) {
    symbols = AddSymbols(model, choices, symbols, options, module.symbols());
    // The inputs will guard these anyway. Knowing them first makes many other guards needless.
    for (const Choice& choice : choices) {
      const Size size = symbols.Evaluate(*choice.recorded)->AsSize();
      if (choice.axis && size <= 0) size.Pin();
    }
    CheckRanges(model, choices, symbols);
  }
  CheckGuards(model, choices, symbols);
  return symbols;
}

std::optional<TensorType> TypeOfSymbolicInt(const std::string& input,
                                            const frontend::LoadOptions& options) {
  if (!options.symbolic) return std::nullopt;
  if (const auto value = options.input_values.find(input); value != options.input_values.end()) {
    return value->second.type();
  }
  if (options.input_types.empty() && options.input_values.empty()) {
    return TensorType{DType::kI64, {}};
  }
  const auto type = options.input_types.find(input);
  const bool is_one_integer = type != options.input_types.end() && IsInteger(type->second.dtype) &&
                              type->second.num_elements() == 1;
  return is_one_integer ? std::optional(type->second) : std::nullopt;
}

}  // namespace frit::pt2
