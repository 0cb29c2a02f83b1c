// Imports the archives of torch.export.save. This file handles the signature: the model's weights,
// inputs, outputs and mutations.

#include "absl/strings/str_join.h"
#include "frit/frontend/import/pt2/binding.h"
#include "frit/frontend/import/pt2/gradient_signs.h"
#include "frit/frontend/import/pt2/nodes.h"
#include "frit/frontend/import/pt2/weights.h"

namespace frit::pt2 {
namespace {

// Minor versions only add fields.
constexpr int64_t kSchemaMajorVersion = 8;

void CheckVersion(const Json& model) {
  const Json& version = Field(model, "schema_version");
  const int64_t major = AsInt(Field(version, "major"));
  if (major == kSchemaMajorVersion) return;
  Unsupported("its schema version, ", major, ".", AsInt(Field(version, "minor")), ", is ",
              major > kSchemaMajorVersion ? "newer" : "older", " than version ",
              kSchemaMajorVersion, ", which Frit reads");
}

class ModelImporter {
 public:
  ModelImporter(const Archive& archive, const Json& model, const frontend::LoadOptions& options,
                Module& module)
      : archive_(archive),
        graph_module_(Field(model, "graph_module")),
        options_(options),
        stored_(ListStoredTensors(archive)),
        state_{module, BindSymbols(model, options, module), Field(graph_module_, "graph"),
               Field(model, "range_constraints"), options.called_back},
        scope_(state_, state_.top_graph, module.body(), {}) {
    state_.default_dtype = DefaultDTypeShownIn(state_.top_graph).value_or(options.default_dtype);
    state_.for_training = options.for_training;
  }

  void Import() {
    const Json& signature = Field(graph_module_, "signature");
    for (const Json& spec : AsArray(Field(signature, "input_specs"))) ImportInput(spec);
    ImportNodes(scope_);
    if (state_.unsupported.blocks_import()) state_.unsupported.Report();
    ImportOutputs(AsArray(Field(signature, "output_specs")));
    AssignChangedWeights();
    for (const auto& [name, alias] : inputs_) {
      if (alias->was_written()) {
        AddOutput(std::string(name), "", alias->Elements());
        if (!options_.for_training) continue;
        options_.warn(absl::StrCat("the model changes input '", name,
                                   "' in place, but a training step changes only its own copy"));
      } else if (!scope_.WasResolved(name)) {
        options_.warn(absl::StrCat("input '", name,
                                   "' is unused; if the example passed one tensor ",
                                   "as two inputs, export again with a clone of it"));
      }
    }
    state_.module.SetOutputs(std::move(output_values_), std::move(output_names_));
    if (options_.for_training) WarnOfLostGradients();
  }

 private:
  struct Weight {
    std::string_view name;
    const StoredTensor* stored;
    Value value;
    Alias* alias;
  };

  void WarnOfLostGradients() const {
    for (const auto& [sign, location] : state_.gradient_signs) {
      options_.warn(absl::StrCat(
          location, " suggests that the model ", sign,
          ". torch.export then drops part of the backward pass, so gradients may be wrong: give "
          "frit.Trainer the module itself"));
    }
    if (LooksDecomposed(state_.module)) {
      options_.warn(
          "the model looks decomposed. run_decompositions() erases detach and no_grad, which "
          "changes gradients: train the program as torch.export.export gives it");
    }
  }

  void ImportInput(const Json& spec) {
    const auto [kind, content] = CaseOf(spec);
    if (kind == "constant_input") {
      const auto [value_kind, value] = CaseOf(Field(content, "value"));
      if (value_kind == "as_none" || value_kind == "as_string") return;
      return FixNumberInput(AsString(Field(content, "name")), NumberOf(value));
    }
    const Json& argument = Field(content, "arg");
    if (kind == "parameter" || kind == "buffer" || kind == "tensor_constant") {
      const std::string& name = AsString(Field(content, absl::StrCat(kind, "_name")));
      try {
        return ImportWeight(NameOf(argument), name, kind == "tensor_constant");
      } catch (const Error& error) {
        throw error.Within(absl::StrCat("weight '", name, "'"));
      }
    }
    // A token orders ops with effects, which keep their order anyway.
    if (kind == "token") return scope_.Define(NameOf(argument), {});
    if (kind != "user_input") Unsupported("an input of the kind ", kind, " is not supported");
    const std::string_view name = NameOf(argument);
    if (name.empty()) return;
    if (IsSymbolic(argument)) return ImportSymbolicInput(name, argument);
    const Value input =
        state_.module.body().AddInput(scope_.Recorded(name).type, std::string(name));
    inputs_.emplace_back(name, &scope_.DefineTensor(name, input));
  }

  void ImportSymbolicInput(std::string_view name, const Json& argument) {
    const std::optional<Number> number = scope_.RecordedNumber(argument);
    if (!number) Unsupported("input '", name, "' is a dynamic number but not an int");
    scope_.Define(name, Item::Of(*number));
    if (const std::optional<TensorType> type = TypeOfSymbolicInt(std::string(name), options_)) {
      state_.module.body().AddInput(*type, std::string(name));
      return;
    }
    options_.on_value_needed(name);
    if (!options_.input_values.contains(name)) {
      options_.warn(absl::StrCat("input '", name, "' is fixed at ", number->hint().AsInt(),
                                 ", its value in the export's example"));
    }
    FixNumberInput(std::string(name), number->Pin());
  }

  // The number is compiled in. A caller need not pass it, and must not pass another.
  void FixNumberInput(const std::string& name, Scalar number) {
    const auto type = options_.input_types.find(name);
    if (type == options_.input_types.end()) return;
    Require(type->second.num_elements() == 1, "input '", name, "' must be one number, not ",
            type->second);
    Value input = state_.module.body().AddInput(type->second, name);
    if (!IsFloat(input.dtype())) input = Cast(input, number.is_float() ? DType::kF64 : DType::kI64);
    Value is_same = Equal(input, number);
    // 0.0 is not -0.0.
    if (number.is_float() && number.AsDouble() == 0) {
      is_same = is_same & Equal(1 / input, 1 / number.AsDouble());
    }
    Assert(is_same, absl::StrCat("input '", name, "' must be ", number.AsDouble(),
                                 ", which is compiled into the model"));
  }

  void ImportWeight(std::string_view placeholder, const std::string& name, bool is_constant) {
    const auto found = stored_.find(name);
    Require(found != stored_.end(), "the archive does not hold it");
    const StoredTensor& stored = found->second;
    const auto [tied, is_new] = weight_indices_.emplace(stored.Identity(), weights_.size());
    const size_t index = weight_indices_[name] = tied->second;
    if (is_new) {
      const Tensor tensor = stored.Load(archive_);
      const Value value = is_constant
                              ? Constant(state_.module, tensor)
                              : Parameter(state_.module, {name}, tensor, stored.requires_grad);
      weights_.push_back({name, &stored, value, &scope_.DefineTensor(placeholder, value)});
      if (!is_constant && stored.requires_grad) weights_.back().alias->MarkAsTrained();
      return;
    }
    const Weight& weight = weights_[index];
    scope_.Adopt(placeholder, weight.value);
    scope_.Define(placeholder, {weight.alias});
    if (Op* parameter = weight.value.ProducerIf(kParameter); parameter && !is_constant) {
      Strings names = (*parameter)["names"].strings();
      names.push_back(name);
      parameter->SetArgument("names", std::move(names));
    }
  }

  void ImportOutputs(const Json::array_t& specs) {
    const std::vector<LeafPath> paths = LeafPathsOf(graph_module_, "out_spec");
    size_t position = 0;
    // In a decomposed graph every output is a value from before any mutation.
    std::vector<std::pair<Alias*, Value>> mutations;
    for (const Json& spec : specs) {
      const auto [kind, content] = CaseOf(spec);
      const Json& argument = Field(content, "arg");
      if (kind.ends_with("_mutation")) {
        mutations.emplace_back(&MutatedTensor(kind, content),
                               scope_.ValueOf(scope_.Resolve(argument)));
        continue;
      }
      if (kind == "token") continue;
      const bool has_key = position < paths.size() && paths[position].is_named;
      const std::string key = has_key ? absl::StrJoin(paths[position].steps, ".") : "";
      const std::string_view argument_kind = CaseOf(argument).first;
      if (argument_kind != "as_none" && argument_kind != "as_string") {
        const std::string name(NameOf(argument));
        AddOutput(name.empty() ? absl::StrCat("output_", position) : name, key,
                  scope_.ValueOf(scope_.Resolve(argument)), /*may_repeat=*/true);
      }
      ++position;
    }
    for (const auto& [alias, value] : mutations) {
      alias->Write(Cast(value, alias->type().dtype), /*is_recorded=*/false);
    }
  }

  Alias& MutatedTensor(std::string_view kind, const Json& spec) {
    kind.remove_suffix(std::string_view("mutation").size());
    const std::string& name = AsString(Field(spec, absl::StrCat(kind, "name")));
    if (kind != "user_input_" && weight_indices_.contains(name)) {
      return *weights_[weight_indices_[name]].alias;
    }
    const auto input = std::ranges::find(inputs_, name, [](const auto& e) { return e.first; });
    Require(input != inputs_.end(), "an output updates '", name, "', which is not an input");
    return *input->second;
  }

  // An output that repeats a name gets ".1", ".2" and so on, which no node's name has.
  void AddOutput(const std::string& name, std::string key, Value value, bool may_repeat = false) {
    auto& [first_value, count] = outputs_by_name_[name];
    if (!may_repeat && first_value == value) return;
    if (count == 0) first_value = value;
    output_names_.push_back({count == 0 ? name : absl::StrCat(name, ".", count), std::move(key)});
    output_values_.push_back(value);
    ++count;
  }

  void AssignChangedWeights() {
    for (const Weight& weight : weights_) {
      // `detach_` also stops the gradients of a parameter's earlier uses.
      if (Op* parameter = weight.value.ProducerIf(kParameter);
          parameter && !weight.alias->is_trained()) {
        parameter->SetArgument("trainable", false);
      }
      if (!weight.alias->was_written()) continue;
      if (weight.value.ProducerIf(kParameter) == nullptr) {
        Unsupported("the model changes its attribute '", weight.name,
                    "' in place: make it a buffer with register_buffer");
      }
      for (const Weight& other : weights_) {
        if (&other == &weight || !weight.stored->MayOverlap(*other.stored)) continue;
        Unsupported("the model changes '", weight.name, "' in place, which shares memory with '",
                    other.name, "'");
      }
      Assign(weight.value, weight.alias->Elements());
    }
  }

  const Archive& archive_;
  const Json& graph_module_;
  const frontend::LoadOptions& options_;
  std::map<std::string, StoredTensor, std::less<>> stored_;
  ImportState state_;
  Scope scope_;

  std::vector<Weight> weights_;
  // The position of each weight, by each of its names and by its identity in the archive.
  std::map<std::string, size_t> weight_indices_;
  std::vector<std::pair<std::string_view, Alias*>> inputs_;
  Values output_values_;
  std::vector<OutputName> output_names_;
  std::map<std::string, std::pair<Value, int>> outputs_by_name_;
};

Json ReadModel(const Archive& archive) {
  Json model = ReadJson(archive, absl::StrCat("models/", archive.model_name(), ".json"));
  CheckVersion(model);
  return model;
}

// A Python constant is compiled in, so it is none of them.
std::vector<frontend::DeclaredInput> DeclaredInputs(const MappedFile& file) {
  const Json model = ReadModel(Archive(file));
  const Json& graph_module = Field(model, "graph_module");
  const Json& tensors = Field(Field(graph_module, "graph"), "tensor_values");
  const auto is_symbolic = [](const Json& size) { return CaseOf(size).first == "as_expr"; };
  std::vector<frontend::DeclaredInput> inputs;
  for (const Json& spec : AsArray(Field(Field(graph_module, "signature"), "input_specs"))) {
    const auto [kind, content] = CaseOf(spec);
    const std::string name(kind == "user_input" ? NameOf(Field(content, "arg")) : "");
    if (name.empty()) continue;
    const Json* tensor = OptionalField(tensors, name);
    inputs.push_back(
        {name,
         tensor == nullptr || std::ranges::any_of(AsArray(Field(*tensor, "sizes")), is_symbolic)});
  }
  return inputs;
}

frontend::Program Import(const MappedFile& file, const frontend::LoadOptions& options) {
  const Archive archive(file);
  const Json model = ReadModel(archive);
  frontend::Program program;
  ModelImporter(archive, model, options, program.module()).Import();
  return program;
}

const bool kRegistered = frontend::RegisterImporter(
    {.extension = ".pt2",
     .description = "a torch.export archive",
     .recognizes = [](std::string_view contents) { return contents.starts_with("PK\3\4"); },
     .import = Import,
     .declared_inputs = DeclaredInputs});

}  // namespace
}  // namespace frit::pt2
