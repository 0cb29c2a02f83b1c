#include "frit/compiler/variants/compiling_model.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "frit/compiler/file_writer.h"
#include "frit/compiler/variants/saving.h"
#include "frit/compiler/variants/stand_in.h"
#include "frit/compiler/weights/spare_constants.h"
#include "frit/ir/core/specialize.h"
#include "frit/ir/core/stages.h"
#include "frit/ir/error.h"
#include "frit/ir/reference/compare.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/ir/tensor/random.h"

namespace frit::compiler {
namespace {

// The module's inputs among `tensors`, if all are there with the types at its hints.
std::optional<NamedTensors> InputsAtHints(const Module& module, const NamedTensors& tensors) {
  NamedTensors inputs;
  for (const runtime::Port& port : InputPorts(module)) {
    const auto found = tensors.find(port.name);
    if (found == tensors.end() || !found->second || found->second.type() != port.type)
      return std::nullopt;
    inputs.insert(*found);
  }
  return inputs;
}

}  // namespace

CompilingModel::CompilingModel(std::vector<ModelEntry> entries, ModelOptions options)
    : options_(std::move(options)), cache_(CacheOf(options_.compile)) {
  Require(!entries.empty(), "a model needs an entry");
  Require(options_.most_variants >= 1, "most_variants must be at least 1, not ",
          options_.most_variants);
  hlir::GetBackend(options_.compile.target.key);
  for (ModelEntry& entry : entries) {
    Require(entry.load != nullptr, "entry '", entry.name, "' has no function to load it");
    Source& source = sources_.emplace_back(std::move(entry));
    if (!source.entry.input_names) {
      ImportOnce(num_entries());
      source.entry.input_names.emplace();
      for (const auto& port : source.signature.value().inputs)
        source.entry.input_names->push_back(port.name);
    }
    AddEntry(source.entry.name, *source.entry.input_names, options_.most_variants);
  }
  // Finding a state later would waste the variants that took it for a constant.
  if (num_entries() > 1) CompilingModel::States();
}

void CompilingModel::ImportOnce(int entry) {
  Source& source = sources_[entry];
  if (source.signature) return;
  Import import = ImportFor(source.entry, {}, /*symbolic=*/true);
  NoteStates(import.program.module());
  source.signature = import.Pattern().signature();
  source.spare = std::move(import);
}

ModelSignature CompilingModel::Signature(int entry) {
  if (const Variants variants = VariantsOf(entry); !variants.empty())
    return variants[0]->whole().signature();
  const Turns::Turn turn(turns());
  ImportOnce(entry);
  return sources_[entry].signature.value();
}

std::vector<runtime::State> CompilingModel::States() {
  const Turns::Turn turn(turns());
  for (int entry = 0; entry < num_entries(); ++entry) {
    // A source may have no program until there is a call. That call will show what is wrong.
    const absl::Status status = Guard([&] { ImportOnce(entry); });
    if (absl::IsCancelled(status)) OrThrow(status);
  }
  return states_.list();
}

void CompilingModel::NoteStates(const Module& module) {
  const auto has_variants = [&] {
    for (int entry = 0; entry < num_entries(); ++entry) {
      if (!VariantsOf(entry).empty()) return true;
    }
    return false;
  };
  if (states_.Add(module) && has_variants()) DropVariants();
}

std::optional<Import> CompilingModel::TakeSpare(int entry, const Call& call, bool symbolic) {
  std::optional<Import> spare = std::exchange(sources_[entry].spare, std::nullopt);
  if (!spare) return std::nullopt;
  const Module& module = spare->program.module();
  const bool lacks_an_input =
      std::ranges::any_of(call.values, [](const auto& named) { return !named.second; });
  if (lacks_an_input || (module.has_symbols() && !symbolic)) return std::nullopt;
  const CallPattern::Match match = spare->Pattern().Against(call);
  if (!match.ok()) return std::nullopt;
  if (module.has_symbols())
    spare->program = frontend::Program(WithHints(module, match.symbol_values));
  return spare;
}

Import CompilingModel::ProgramFor(int entry, const Call& call, bool symbolic) {
  std::optional<Import> spare = TakeSpare(entry, call, symbolic);
  Import import = spare ? *std::move(spare) : ImportFor(sources_[entry].entry, call, symbolic);
  const Strings& names = InputNamesOf(entry);
  std::erase_if(import.values,
                [&](const auto& named) { return std::ranges::count(names, named.first) == 0; });
  const CallPattern pattern = import.Pattern();
  for (const ModelSignature::Port& port : pattern.signature().inputs) {
    Require(std::ranges::count(names, port.name) > 0, "input '", port.name, "' is missing");
  }
  if (!call.values.empty() || !call.types.empty()) {
    const CallPattern::Match match = pattern.Against(call);
    Require(match.ok(), match.refusal);
  }
  NoteStates(import.program.module());
  states_.Protect(import.program.module());
  if (!sources_[entry].signature) sources_[entry].signature = pattern.signature();
  return import;
}

std::optional<NamedTensors> CompilingModel::InputsToCheck(const Module& module,
                                                          const Call& call) const {
  std::optional<NamedTensors> inputs = options_.compile.check.value().inputs;
  if (inputs) inputs = InputsAtHints(module, *inputs);
  NamedTensors readable = call.values;
  std::erase_if(readable, [](const auto& named) { return IsStandIn(named.second); });
  return inputs ? inputs : InputsAtHints(module, readable);
}

CompilingModel::Stages CompilingModel::StagesFor(int entry, Call call, bool symbolic) {
  // A check runs each stage at its hints, so those must be the sizes that its inputs really give.
  // Each import learns the sizes of at least one more stage.
  for (size_t num_imports = 1;; ++num_imports) {
    Import import = ProgramFor(entry, call, symbolic);
    const Module& whole = import.program.module();
    Stages stages{.values = std::move(import.values)};
    if (!ReadsSizes(whole)) {
      stages.list.push_back({std::move(import.program)});
      return stages;
    }
    std::vector<std::unique_ptr<Module>> modules = CutIntoStages(whole);
    std::vector<StageCall> calls;
    if (options_.compile.check) {
      const std::optional<NamedTensors> given = InputsToCheck(whole, call);
      EvaluationState state{.random_counter = NextRandomCounter(0)};
      calls = EvaluateEarlierStages(
          modules, given ? runtime::OrderInputs(InputPorts(whole), *given) : SeededInputs(whole),
          state);
      const Symbols& symbols = modules[calls.size() - 1]->symbols();
      if (calls.back().symbol_values != symbols.hints()) {
        Require(num_imports <= 2 * modules.size(), "the sizes from data differ in each import");
        call.data_sizes = DataSizesAmong(symbols, calls.back().symbol_values);
        continue;
      }
    }
    for (std::unique_ptr<Module>& module : modules) {
      states_.Protect(*module);
      std::optional<NamedTensors> inputs;
      for (Value input : calls.empty() ? Values() : module->body().inputs()) {
        if (!inputs) inputs.emplace();
        (*inputs)[input.name()] = calls[stages.list.size()].inputs[input.index()];
      }
      stages.list.push_back({frontend::Program(std::move(module)), std::move(inputs)});
    }
    return stages;
  }
}

hlir::Graph CompilingModel::Optimize(int entry, Stages& stages, size_t stage, const Call& call,
                                     std::optional<Checker>& checker) const {
  auto& [program, inputs] = stages.list[stage];
  CompileOptions options = options_.compile;
  if (sources_[entry].entry.optimize) options.optimize = sources_[entry].entry.optimize;
  if (options.optimize && !options.optimize->warn) {
    options.optimize->warn = [&](std::string_view warning) { Warn(entry, std::string(warning)); };
  }
  if (options.optimize && stages.list.size() > 1) {
    if (!options.optimize->quantization.skip.empty())
      Unsupported("quantize_skip is not supported for a model whose shapes depend on data");
    // The examples are of the model's inputs.
    if (stage > 0) options.optimize->quantization.calibration.clear();
  }
  if (options.check)
    options.check->inputs = inputs ? inputs : InputsToCheck(program.module(), call);
  return RunPassesOn(std::move(program), options, checker);
}

std::shared_ptr<const Variant> CompilingModel::Compile(int entry, const Call& call, bool symbolic) {
  struct Owner {
    Owner(hlir::Graph optimized, hlir::KernelCache& cache, SharedTensors& tensors)
        : graph(std::move(optimized)), store(cache, &tensors) {}
    hlir::Graph graph;
    ArtifactStore store;
  };
  Stages stages = StagesFor(entry, call, symbolic);
  const auto compile = [&](size_t stage, NamedTensors values, Variant::Stages later) {
    std::optional<Checker> checker;
    const auto owner =
        std::make_shared<Owner>(Optimize(entry, stages, stage, call, checker), cache_, tensors_);
    Module& module = owner->graph.module();
    tensors_.ShareData(module);
    BuiltGraph built =
        BuildGraph(owner->graph, BuildOptionsOf(options_.compile, owner->store), checker);
    owner->store.Seal();
    if (module.has_symbols()) HollowSpareConstants(module, built, owner->store);
    const bool shares = num_entries() > 1 || sources_[entry].entry.has_symbolic_inputs ||
                        module.has_symbols() || !values.empty() || !later.empty();
    return std::make_shared<const Variant>(
        std::move(built), std::move(values),
        Variant::Parts{owner, owner->store, shares ? device_constants_ : nullptr},
        std::move(later));
  };
  Variant::Stages later;
  for (size_t stage = 1; stage < stages.list.size(); ++stage)
    later.push_back(compile(stage, {}, {}));
  return compile(0, std::move(stages.values), std::move(later));
}

std::shared_ptr<const Variant> CompilingModel::NewVariant(int entry, const Call& call,
                                                          const Strings&) {
  if (const Variants variants = VariantsOf(entry);
      !variants.empty() && !sources_[entry].entry.has_symbolic_inputs) {
    for (const auto& [name, type, key] : variants[0]->pattern().signature().inputs) {
      const Tensor& given = call.values.at(name);
      Require(static_cast<bool>(given), "input '", name, "' is missing");
      runtime::CheckArgument("input", {name, type.hints()}, given);
    }
  }
  return Compile(entry, call, !options_.exact_shapes);
}

std::shared_ptr<const Variant> CompilingModel::NewExactVariant(int entry, const Call& call,
                                                               const absl::Status& failure) {
  std::shared_ptr<const Variant> variant = Compile(entry, call, /*symbolic=*/false);
  Warn(entry,
       absl::StrCat("a shape was compiled by itself, because the code for all shapes fails on it: ",
                    failure.message()));
  return variant;
}

void CompilingModel::Warn(int entry, const std::string& warning) const {
  if (!options_.warn) return;
  options_.warn(num_entries() == 1 ? warning
                                   : absl::StrCat("entry '", NameOf(entry), "': ", warning));
}

std::vector<Call> CompilingModel::CallsToSave(int entry, const NamedTensors* example) const {
  std::vector<Call> calls;
  if (example != nullptr) calls.push_back(CallOf(entry, OrderInputs(entry, *example)));
  for (const std::shared_ptr<const Variant>& variant : VariantsOf(entry)) {
    // An example picks one of the exact shapes, and one of the values that are compiled in.
    const CallPattern& pattern = variant->whole();
    if (example != nullptr &&
        (pattern.signature().symbols->hints().empty() || !pattern.values().empty()))
      continue;
    calls.push_back(pattern.CallAtHints());
  }
  if (calls.empty()) calls.emplace_back();
  return calls;
}

void CompilingModel::Save(const std::string& path,
                          const std::map<std::string, NamedTensors>& examples) {
  std::vector<const NamedTensors*> example_of(num_entries());
  for (const auto& [name, example] : examples) example_of[EntryNamed(name)] = &example;
  const Turns::Turn turn(turns());
  const bool symbolic = !options_.exact_shapes;
  std::vector<std::vector<Call>> calls(num_entries());
  for (int entry = 0; entry < num_entries(); ++entry)
    calls[entry] = CallsToSave(entry, example_of[entry]);

  std::optional<FileWriter> writer;
  // Variants from before a state was found may have taken it for a constant.
  for (bool is_stale = true; is_stale;) {
    writer.emplace(options_.compile);
    SharedTensors tensors;
    std::optional<size_t> num_states;
    for (int entry = 0; entry < num_entries(); ++entry) {
      const auto add = [&](const Call& call) {
        Stages stages = StagesFor(entry, call, symbolic);
        NamedTensors& values = stages.values;
        if (!num_states) num_states = states_.list().size();
        std::deque<hlir::Graph> graphs;
        std::vector<const Module*> modules;
        for (size_t stage = 0; stage < stages.list.size(); ++stage) {
          std::optional<Checker> checker;
          hlir::Graph& graph = graphs.emplace_back(Optimize(entry, stages, stage, call, checker));
          tensors.ShareData(graph.module());
          modules.push_back(&graph.module());
          if (stage > 0) {
            writer->AddStage(graph, checker);
            continue;
          }
          // Where the source chose an input's value itself, the program checks that input.
          const CallPattern all(graph.module(), {});
          std::erase_if(values,
                        [&](const auto& named) { return !named.second && all.Takes(named.first); });
          writer->AddVariant(graph, values, checker);
        }
        return modules.size() == 1 ? CallPattern(*modules[0], values)
                                   : CallPattern(*OutlineOf(modules), values);
      };
      const auto import = [&](const Call& call) {
        const CallPattern::Match match =
            ImportFor(sources_[entry].entry, call, symbolic).Pattern().Against(call);
        Require(match.ok(), match.refusal);
      };
      const auto warn = [&](const std::string& warning) { Warn(entry, warning); };
      writer->AddEntry(NameOf(entry), InputNamesOf(entry));
      AddVariantsToSave(calls[entry], {add, import, warn});
    }
    is_stale = num_states != states_.list().size();
  }
  std::move(writer).value().Write(path);
}

}  // namespace frit::compiler
