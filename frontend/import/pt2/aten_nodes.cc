// ATen nodes become the composites of the same names, with mutation and aliasing made explicit.

#include <algorithm>

#include "absl/strings/match.h"
#include "frit/frontend/import/complex/call.h"
#include "frit/frontend/import/pt2/aten_call.h"
#include "frit/frontend/import/pt2/aten_rules.h"
#include "frit/frontend/import/pt2/gradient_signs.h"
#include "frit/frontend/import/pt2/layout.h"
#include "frit/frontend/import/pt2/nodes.h"

namespace frit::pt2 {
namespace {

struct Input {
  std::string name;
  Argument argument;
  // The tensors in `argument`.
  std::vector<Alias*> aliases;
  bool is_positional = false;
  bool is_run_time_number = false;
  // In place of `argument`, which is then its hint.
  std::optional<Number> symbolic_float;
  // As `complex_ops::Input` has it.
  std::vector<bool> is_complex;
};

// An integer that was left in a tensor, until now.
Size SizeFromData(Value number, std::string_view parameter) {
  if (number.dtype() != DType::kI64) Unsupported("'", parameter, "' depends on a tensor's data");
  return ReadSize(number);
}

Argument ListOf(const Scope& scope, std::string_view kind, const Items& items, Input& input) {
  if (kind.ends_with("tensors")) {
    Values values;
    for (const Item& item : items) {
      values.push_back(item.alias ? scope.Read(*item.alias) : Value());
      if (item.alias != nullptr) input.aliases.push_back(item.alias);
      input.is_complex.push_back(item.alias != nullptr && item.alias->layout().is_complex);
    }
    return values;
  }
  const bool has_floats = kind.ends_with("floats");
  Sizes sizes;
  Floats floats;
  for (const Item& item : items) {
    const Number number = item.alias ? SizeFromData(item.alias->Read(), input.name) : item.number;
    if (has_floats) floats.push_back(number.Pin().AsDouble());
    if (!has_floats) sizes.push_back(number.AsSize());
  }
  return has_floats ? Argument(floats) : Argument(sizes);
}

Argument ReadArgument(Scope& scope, const Json& json, Input& input) {
  const auto [kind, content] = CaseOf(json);
  const auto is = [kind = kind](std::initializer_list<std::string_view> kinds) {
    return std::ranges::count(kinds, kind) > 0;
  };
  if (is({"as_none", "as_tensor", "as_optional_tensor", "as_int", "as_float", "as_bool",
          "as_sym_int", "as_sym_float", "as_sym_bool"})) {
    const Item item = scope.Resolve(json);
    if (item.number.hint().is_float() && !item.number.is_static()) {
      return input.symbolic_float.emplace(item.number).hint();
    }
    if (item.alias == nullptr) return item.is_number ? item.number.AsArgument() : Argument();
    input.aliases = {item.alias};
    input.is_run_time_number = item.is_number;
    input.is_complex = {item.alias->layout().is_complex};
    return scope.Read(*item.alias);
  }
  if (is({"as_tensors", "as_optional_tensors", "as_ints", "as_floats", "as_bools", "as_sym_ints",
          "as_sym_floats", "as_sym_bools"})) {
    return ListOf(scope, kind, scope.ResolveAll(json), input);
  }
  if (kind == "as_string") return AsString(content);
  if (kind == "as_scalar_type") {
    input.is_complex = {IsComplexDType(content)};
    return DTypeOf(content);
  }
  if (kind == "as_complex") {
    input.is_complex = {true};
    return Floats{NumberOf(Field(content, "real")).AsDouble(),
                  NumberOf(Field(content, "imag")).AsDouble()};
  }
  // A value has no place and no arrangement in memory: the backend decides both.
  if (is({"as_device", "as_layout", "as_memory_format"})) return {};
  Unsupported("'", input.name, "' is a kind of argument (", kind, ") that is not supported");
}

class AtenImporter {
 public:
  AtenImporter(Scope& scope, const Node& node)
      : scope_(scope), node_(node), outputs_(OutputsOf(node.json)), name_(node.target) {}

  void Import() {
    const std::optional<std::string> functional = FunctionalFormOf(name_);
    if (functional) name_ = *functional;
    const std::string_view overload = std::string_view(name_).substr(name_.rfind('.') + 1);
    const bool has_out = overload == "out" || overload.ends_with("_out");
    if (has_out) name_ = FunctionalFormOfOut(name_).value_or(name_);

    // Export may copy a result that nothing reads.
    if (name_ == "aten.clone.default" && CopiesASpare()) return scope_.DefineSpare(OutputName());
    DropSavedFactors();
    const std::string symbol(AtenSymbolOf(name_));
    const bool is_strided = symbol.starts_with("as_strided");
    if (FindOp(name_) == nullptr && !is_strided && !IsDeclaredByName(name_) &&
        !complex_ops::IsAlwaysComplex(name_))
      Unsupported("");
    ReadInputs();
    is_complex_ =
        complex_ops::IsAlwaysComplex(name_) || std::ranges::any_of(inputs_, [](const Input& input) {
          return std::ranges::count(input.is_complex, true) > 0;
        });
    if (is_strided && is_complex_) Unsupported("it is not supported on complex numbers");
    if (is_strided) return ImportAsStrided(symbol);
    if (has_out) return WriteResult(Take("out"));
    // In-place view ops such as `t_` only change one tensor's shape, and later nodes read their
    // result, so they need no write.
    if (functional && !AlwaysReturnsViews(name_)) return WriteResult(Self());
    if (functional && symbol == "detach") {
      Self().ClearHistory();
      scope_.DefineView(OutputName(), Identity(Self().Read()), Self());
      return;
    }
    if (is_complex_) return DefineComplexResults();
    scope_.state().is_autocast |= !scope_.modes().is_autocast && ShowsAutocast();
    if (scope_.modes().is_autocast || scope_.state().is_autocast) Autocast();
    if (UpdatesRunningStatistics(symbol)) return ImportTrainingBatchNorm();
    DefineResults(Create());
  }

 private:
  bool CopiesASpare() const {
    const auto& inputs = AsArray(Field(node_.json, "inputs"));
    return !inputs.empty() && scope_.IsSpare(NameOf(Field(inputs[0], "arg")));
  }

  // These are their public namesakes, with two more results that serve only PyTorch's backward op.
  void DropSavedFactors() {
    const std::string symbol(AtenSymbolOf(name_));
    const int64_t first = symbol == "_linalg_slogdet"                               ? 2
                          : symbol == "_linalg_det" || symbol == "_linalg_solve_ex" ? 1
                                                                                    : 0;
    if (first == 0 || std::ssize(outputs_) < first + 2) return;
    outputs_.erase(outputs_.begin() + first, outputs_.begin() + first + 2);
    name_ = absl::StrCat("aten.", symbol.substr(1), ".default");
  }

  void ReadInputs() {
    constexpr int64_t kPositional = 1;
    for (const Json& json : AsArray(Field(node_.json, "inputs"))) {
      Input& input = inputs_.emplace_back(Input{AsString(Field(json, "name"))});
      const Json* kind = OptionalField(json, "kind");
      input.is_positional = kind != nullptr && AsInt(*kind) == kPositional;
      input.argument = ReadArgument(scope_, Field(json, "arg"), input);
    }
  }

  Input* Find(std::string_view name) {
    const auto found = std::ranges::find(inputs_, name, &Input::name);
    return found == inputs_.end() ? nullptr : &*found;
  }

  static void MakeSize(Input& input) {
    if (!input.is_run_time_number) return;
    input = {input.name, SizeFromData(input.argument.value(), input.name), {}, input.is_positional};
  }

  const Argument& Get(std::string_view name) {
    Input* input = Find(name);
    Require(input != nullptr, "argument '", name, "' is missing");
    MakeSize(*input);
    if (input->symbolic_float) input->symbolic_float->Pin();
    return input->argument;
  }

  Alias& TensorNamed(std::string_view name) {
    Require(Get(name).Is<Value>(), "argument '", name, "' must be a tensor");
    return *Find(name)->aliases[0];
  }

  Alias& Take(std::string_view name) {
    if (Find(name) == nullptr) Unsupported("");
    Alias& alias = TensorNamed(name);
    std::erase_if(inputs_, [&](const Input& input) { return input.name == name; });
    return alias;
  }

  Alias& Self() {
    Require(!inputs_.empty(), "it needs an argument");
    return TensorNamed(inputs_[0].name);
  }

  std::string_view OutputName() const {
    Require(outputs_.size() == 1, "it must have one output, not ", outputs_.size());
    return NameOf(*outputs_[0]);
  }

  bool HasRunTimeNumber() const { return std::ranges::any_of(inputs_, &Input::is_run_time_number); }

  Op& Create() {
    if (HasRunTimeNumber() && name_.ends_with(".Scalar")) {
      std::string on_tensors = absl::StrCat("aten.", AtenSymbolOf(name_), ".Tensor");
      if (FindOp(on_tensors) != nullptr) name_ = std::move(on_tensors);
    }
    const OpDef* def = FindOp(name_);
    if (def == nullptr) return CreateKnownByName();
    AtenCall call(name_);
    for (Input& input : inputs_) {
      std::string parameter = Match(def->schema, input);
      if (input.symbolic_float) {
        call.Add(std::move(parameter), *input.symbolic_float);
      } else {
        call.Add(std::move(parameter), input.argument);
      }
    }
    return std::move(call).Create(
        scope_.module(),
        DefaultDTypeShownBy(node_.json, scope_.graph()).value_or(scope_.state().default_dtype));
  }

  // Gives the input's parameter, which an alias or an in-place form may name differently, as
  // `dropout_` does. A number from data becomes a size, unless that parameter takes a tensor.
  std::string Match(const Schema& schema, Input& input) const {
    int64_t index = schema.Find(input.name);
    if (index < 0 && input.is_positional) index = &input - inputs_.data();
    if (index < 0 || index >= std::ssize(schema.parameters())) return input.name;
    const Schema::Parameter& parameter = schema.parameters()[index];
    if (parameter.type != "Operand" && parameter.type != "Tensor") MakeSize(input);
    return parameter.name;
  }

  complex_ops::Call ComplexCall() {
    complex_ops::Call call{scope_.module(), name_, {}, scope_.state().default_dtype};
    const OpDef* def = FindOp(name_);
    for (Input& input : inputs_) {
      if (input.symbolic_float) input.symbolic_float->Pin();
      if (def == nullptr) MakeSize(input);
      std::string parameter = def ? Match(def->schema, input) : input.name;
      call.inputs.push_back({std::move(parameter), input.argument, input.is_complex});
    }
    return call;
  }

  bool IsComplexView(const complex_ops::Result& result, std::string_view name) {
    if (!inputs_[0].argument.Is<Value>()) return false;
    if (AtenSymbolOf(name_).starts_with("resolve_")) return !Self().is_conjugated();
    if (result.on_parts == nullptr) return AlwaysReturnsViews(name_);
    return ReturnsView(*result.on_parts, {Self().type().shape, Self().layout().strides},
                       {result.value.sizes(), scope_.Recorded(name).layout.strides});
  }

  void DefineComplexResults() {
    const complex_ops::Call call = ComplexCall();
    const complex_ops::Results results = call.Build();
    Require(results.size() == outputs_.size(), "Frit gives it ", results.size(),
            " results, but the file records ", outputs_.size());
    const std::string_view symbol = AtenSymbolOf(name_);
    for (size_t index = 0; index < results.size(); ++index) {
      const std::string_view name = NameOf(*outputs_[index]);
      if (name.empty()) continue;
      if (!IsComplexView(results[index], name)) {
        scope_.DefineTensor(name, results[index].value);
        continue;
      }
      Alias& view = scope_.DefineView(name, results[index].value, Self());
      const auto take = [call, index](Value parent) {
        complex_ops::Call again = call;
        again.inputs[0].argument = parent;
        // These change nothing, and a cast would not suit the positions that a write takes a view
        // of.
        const bool is_same =
            again.symbol() == "detach" || again.symbol() == "to" || again.symbol() == "type_as";
        return is_same ? parent : again.Build()[index].value;
      };
      view.SetRetake(take, symbol == "conj" || symbol == "_conj" || symbol.ends_with('H'));
      if (!scope_.modes().is_recorded || symbol == "detach") view.StartHistory();
    }
  }

  Op& CreateKnownByName() {
    NamedArguments arguments;
    for (const Input& input : inputs_) {
      if (input.symbolic_float) input.symbolic_float->Pin();
      arguments.emplace_back(input.name, input.argument);
    }
    SymbolicTypes types;
    for (const Json* output : outputs_) {
      const RecordedTensor recorded = scope_.Recorded(NameOf(*output));
      if (!recorded.is_known) Unsupported("its result's shape depends on data");
      types.push_back(recorded.type);
    }
    scope_.state().unsupported.Add(node_.target, "", node_.location, /*is_known_by_name=*/true);
    return scope_.module().CreateUnimplemented(name_, std::move(arguments), types);
  }

  void DefineResults(const Op& op) {
    std::vector<Alias*> operands;
    for (const Input& input : inputs_)
      std::ranges::copy(input.aliases, std::back_inserter(operands));
    const bool views_each = op.num_operands() > 1 && inputs_[0].argument.Is<Values>();
    for (size_t index = 0; index < outputs_.size(); ++index) {
      const std::string_view name = NameOf(*outputs_[index]);
      if (name.empty() || (index >= op.results().size() && IsUnusedResult(name))) continue;
      if (index > 0 && absl::StrContains(name_, "embedding_bag")) {
        scope_.DefineSpare(name);
        continue;
      }
      Require(index < op.results().size(), "Frit gives it ", op.results().size(),
              " results, but the file records ", outputs_.size());
      Value result = op.results()[index];
      // As a rank-0 tensor, a number may have widened the result.
      // And a trace gives a batch norm in halves its next statistics in f32, unlike eager.
      if (HasRunTimeNumber() || (index > 0 && op.Has(kIsBatchNorm) && !IsUnusedResult(name)))
        result = Cast(result, scope_.Recorded(name).type.dtype);
      Alias* parent =
          operands.empty() ? nullptr : operands[views_each ? index % operands.size() : 0];
      if (parent != nullptr && op.def().is_implemented()) {
        DefineViewOrCopy(name, op, result, *parent);
      } else {
        scope_.DefineTensor(name, result);
      }
    }
  }

  void DefineViewOrCopy(std::string_view name, const Op& op, Value result, Alias& parent) {
    const StridedShape from{parent.type().shape, parent.layout().strides};
    const StridedShape to{result.sizes(), scope_.Recorded(name).layout.strides};
    // Under no_grad the answer also decides the gradient.
    const bool can_defer =
        scope_.modes().is_recorded && scope_.module().has_symbols() && MayViewOrCopy(op);
    const bool is_view =
        can_defer ? ReturnsView(op, from.hints(), to.hints()) : ReturnsView(op, from, to);
    Alias& alias =
        is_view ? DefineView(name, op, result, parent) : scope_.DefineTensor(name, result);
    if (!can_defer) return;
    const auto guard = [&op, from, to] { ReturnsView(op, from, to); };
    parent.DeferGuard(guard);
    if (!is_view) alias.DeferGuard(guard);
  }

  Alias& DefineView(std::string_view name, const Op& op, Value view, Alias& parent) {
    const bool is_recorded = scope_.modes().is_recorded;
    if (!is_recorded && ReturnsItsOperand(op, parent.Elements(), view)) {
      return scope_.DefineView(name, Identity(parent.Read()), parent);
    }
    Alias& alias = scope_.DefineView(name, view, parent);
    if (!is_recorded || op.Is("aten.detach.default")) alias.StartHistory();
    return alias;
  }

  void WriteResult(Alias& target) {
    const Values results =
        is_complex_ ? Values{ComplexCall().Build().at(0).value} : Create().results();
    Require(!results.empty(), "it has no result");
    // Eager refuses to convert these results, but export does not notice.
    const std::string_view symbol = AtenSymbolOf(name_);
    Require(results[0].dtype() == target.type().dtype ||
                (symbol != "multinomial" && symbol != "complex" && symbol != "polar"),
            "'out' must have the dtype of ", results[0]);
    const Value updated = Cast(results[0], target.type().dtype);
    if (updated.sizes() != target.type().shape) Unsupported("it resizes a tensor in place");
    scope_.Adopt(OutputName(), updated);
    bool is_recorded = scope_.modes().is_recorded;
    if (is_recorded && target.is_trained()) {
      scope_.state().gradient_signs.emplace(kExportedUnderNoGrad, node_.location);
      is_recorded = false;
    }
    target.Write(updated, is_recorded);
    scope_.Define(OutputName(), {&target});
  }

  // Whether the result has a dtype that the op gives these operands only under autocast.
  bool ShowsAutocast() const {
    std::vector<DType> floats;
    for (const Input& input : inputs_) {
      if (input.argument.Is<DType>() || input.name == "half_to_float") return false;
      for (const Alias* alias : input.aliases) {
        if (IsFloat(alias->type().dtype) && input.name != "attn_mask" && !input.is_run_time_number)
          floats.push_back(alias->type().dtype);
      }
    }
    if (floats.empty() || outputs_.empty() || NameOf(*outputs_[0]).empty()) return false;
    const bool is_lowered = IsLoweredByAutocast(name_);
    const bool has_only_halves = std::ranges::all_of(floats, IsHalf);
    if (!is_lowered && !has_only_halves) return false;
    const DType dtype = scope_.Recorded(NameOf(*outputs_[0])).type.dtype;
    const auto num_alike = std::ranges::count(floats, dtype);
    if (is_lowered) return IsHalf(dtype) && num_alike < std::ssize(floats);
    // An f16 and a bf16 give f32 anyway.
    return dtype == DType::kF32 && std::ranges::count(floats, floats[0]) == std::ssize(floats);
  }

  // Autocast leaves no node, but the recorded dtype shows which way it went.
  void Autocast() {
    if (outputs_.empty() || NameOf(*outputs_[0]).empty()) return;
    const DType dtype = scope_.Recorded(NameOf(*outputs_[0])).type.dtype;
    const bool lowers = IsHalf(dtype) && IsLoweredByAutocast(name_);
    if (!lowers && dtype != DType::kF32) return;
    // Otherwise a cast to f32 would have nothing to do, and would be mistaken for a view.
    if (AtenSymbolOf(name_) == "to" || AtenSymbolOf(name_) == "type_as") return;
    const auto cast = [&](Value value) {
      const bool is_eligible = value && IsFloat(value.dtype()) && value.dtype() != DType::kF64;
      return is_eligible ? Cast(value, dtype) : value;
    };
    for (Input& input : inputs_) {
      if (input.argument.Is<Value>()) input.argument = cast(input.argument.value());
      if (!input.argument.Is<Values>()) continue;
      Values list = input.argument.values();
      std::ranges::transform(list, list.begin(), cast);
      input.argument = std::move(list);
    }
  }

  bool UpdatesRunningStatistics(std::string_view symbol) {
    if (Find("running_mean") == nullptr || Get("running_mean").is_none()) return false;
    if (symbol == "instance_norm" && Get("use_input_stats").boolean()) {
      Unsupported("it updates running statistics");
    }
    if (symbol == "_batch_norm_with_update") return true;
    return (symbol == "batch_norm" || symbol == "native_batch_norm" ||
            symbol == "_native_batch_norm_legit") &&
           Get("training").boolean();
  }

  void ImportTrainingBatchNorm() {
    const Op& op =
        scope_.module().Create(GetOp("aten._native_batch_norm_legit_functional.default"),
                               {Get("input"), Get("weight"), Get("bias"), Get("running_mean"),
                                Get("running_var"), true, Get("momentum"), Get("eps")});
    DefineResults(op);
    TensorNamed("running_mean").Write(op.result(3), /*is_recorded=*/false);
    TensorNamed("running_var").Write(op.result(4), /*is_recorded=*/false);
  }

  // The strides and offset of `as_strided` refer to the storage, whichever view of it `self` is.
  Alias& StridedViewOf(Alias& owner, const Sizes& shape, const Layout& layout) {
    const std::optional<Ints> order = StorageOrder(owner.type().shape, owner.layout().strides);
    if (!order) Unsupported("its operand's storage has gaps");
    const auto view = [&](Alias& parent, std::string_view op_name, Arguments rest) -> Alias& {
      rest.insert(rest.begin(), parent.Read());
      return scope_.state().aliases.emplace_back(
          parent, Call(scope_.module(), op_name, std::move(rest)), layout);
    };
    Alias& flat = view(view(owner, kTranspose, {*order}), kReshape, {owner.type().num_elements()});
    return view(flat, "aten.as_strided.default",
                {shape, layout.strides, layout.offset - owner.layout().offset});
  }

  void ImportAsStrided(std::string_view symbol) {
    Alias& self = Self();
    self.GuardSharing();
    const bool has_offset = Find("storage_offset") != nullptr && !Get("storage_offset").is_none();
    const Sizes shape = Get("size").sizes();
    const Layout layout{Get("stride").sizes(),
                        has_offset ? Get("storage_offset").size() : self.layout().offset};
    Require(layout.offset >= 0, "the storage offset is negative");
    if (symbol == "as_strided_scatter") {
      Alias& copy = scope_.state().aliases.emplace_back(ReadStorage(self), self.owner().layout());
      StridedViewOf(copy, shape, layout)
          .Write(Cast(Get("src").value(), self.type().dtype), /*is_recorded=*/true);
      Alias& result = StridedViewOf(copy, self.type().shape, self.layout());
      Alias& defined = scope_.DefineView(OutputName(), Identity(result.Read()), result);
      if (!scope_.modes().is_recorded) defined.StartHistory();
      return;
    }
    Alias& storage = scope_.state().aliases.emplace_back(ReadStorage(self), self.owner().layout());
    const Value value = StridedViewOf(storage, shape, layout).Read();
    if (symbol == "as_strided_copy") {
      scope_.DefineTensor(OutputName(), value);
      return;
    }
    Alias& view = StridedViewOf(self.owner(), shape, layout);
    const Value first = IsFloat(value.dtype()) ? StraightThrough(view.Elements(), value)
                                               : Identity(view.Elements());
    view.ShareHistoryOf(self);
    Alias& result = scope_.DefineView(OutputName(), first, view);
    if (!scope_.modes().is_recorded) result.StartHistory();
  }

  // Only the elements of `self` get a gradient.
  static Value ReadStorage(Alias& self) {
    return StraightThrough(self.owner().Elements(), self.ReadInStorage());
  }

  Scope& scope_;
  const Node& node_;
  std::vector<const Json*> outputs_;
  // The op to create.
  std::string name_;
  std::vector<Input> inputs_;
  bool is_complex_ = false;
};

}  // namespace

void ImportAtenNode(Scope& scope, const Node& node) { AtenImporter(scope, node).Import(); }

}  // namespace frit::pt2
