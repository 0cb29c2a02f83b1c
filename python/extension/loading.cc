#include "frit/python/extension/loading.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <mutex>
#include <set>
#include <string_view>
#include <utility>

#include "absl/strings/strip.h"
#include "frit/python/extension/gil.h"
#include "frit/training/trainer.h"

namespace frit::python {
namespace {

using frontend::Program;

// An input that a .pt2 model changes comes back under its name, with a number if that is taken.
ChangedInputList ChangedInputs(const Program& program) {
  const Block& body = program.module().body();
  std::map<std::string_view, Value> inputs;
  for (const Value input : body.inputs()) inputs[input.name()] = input;
  ChangedInputList changed;
  for (int64_t index = std::ssize(body.results()) - 1; index >= 0; --index) {
    const std::string_view name = program.module().output_names()[index].name;
    const auto input = inputs.extract(name.substr(0, name.find('.')));
    if (input && input.mapped() != body.results()[index]) changed.emplace_back(input.key(), index);
  }
  return changed;
}

}  // namespace

class Loader::Shared {
 public:
  struct Settings {
    std::optional<NamedTensors> weights;
    Strings fetch;
    DType default_dtype;
    bool for_training;
    bool hides_path;
    // If false, a saved file spends no compilation on them.
    bool takes_empty_inputs;
    Strings called_back;
  };

  Shared(const MappedFile& file, Settings settings) : settings_(std::move(settings)), file_(file) {}

  Program Load(const frontend::LoadOptions& options) {
    for (const auto& [name, type] : options.input_types) {
      Require(settings_.takes_empty_inputs || type.num_elements() > 0, "input '", name,
              "' is empty");
    }
    Program program = Import(options);
    if (settings_.weights) OrThrow(program.ReplaceWeights(training::WeightsOf(*settings_.weights)));
    OrThrow(program.Fetch(settings_.fetch));
    const std::lock_guard lock(mutex_);
    input_names_.clear();
    for (const Value input : program.module().body().inputs()) input_names_.push_back(input.name());
    changed_inputs_ = ChangedInputs(program);
    return program;
  }

  void DropFile() {
    const std::lock_guard lock(mutex_);
    file_.reset();
  }

  std::tuple<Strings, Strings, Strings, ChangedInputList> TakeFindings() {
    const std::lock_guard lock(mutex_);
    return {std::exchange(warnings_, {}), Strings(value_inputs_.begin(), value_inputs_.end()),
            input_names_, changed_inputs_};
  }

 private:
  MappedFile File() {
    const std::lock_guard lock(mutex_);
    if (!file_) Throw(absl::StatusCode::kInternal, "a model with one program was imported again");
    return *file_;
  }

  Program Import(const frontend::LoadOptions& given) {
    const MappedFile file = File();
    Strings warnings;
    Strings needed_values;
    frontend::LoadOptions options = given;
    options.default_dtype = settings_.default_dtype;
    options.for_training = settings_.for_training;
    options.called_back = settings_.called_back;
    options.warn = [&](std::string_view warning) { warnings.emplace_back(warning); };
    options.on_value_needed = [&](std::string_view name) {
      needed_values.emplace_back(name);
      if (given.on_value_needed) given.on_value_needed(name);
    };
    absl::StatusOr<Program> program = frontend::LoadProgram(file, options);

    const std::lock_guard lock(mutex_);
    value_inputs_.insert(needed_values.begin(), needed_values.end());
    // An import that lacks input values which it needs is only a trial, and warns of nothing.
    if (needed_values.empty() || !given.input_values.empty()) {
      std::ranges::move(warnings, std::back_inserter(warnings_));
    }
    if (!program.ok() && settings_.hides_path) {
      Throw(program.status().code(),
            std::string(absl::StripPrefix(program.status().message(), file.path() + ": ")));
    }
    return OrThrow(std::move(program));
  }

  const Settings settings_;
  std::mutex mutex_;
  std::optional<MappedFile> file_;
  Strings warnings_;
  std::set<std::string> value_inputs_;
  Strings input_names_;
  ChangedInputList changed_inputs_;
};

Loader NewLoader(const MappedFile& file, std::optional<NamedTensors> weights, Strings fetch,
                 const std::string& default_dtype, bool for_training, bool hides_path,
                 bool takes_empty_inputs, Strings called_back) {
  return {std::make_shared<Loader::Shared>(
      file, Loader::Shared::Settings{std::move(weights), std::move(fetch),
                                     ParseDType(default_dtype).value(), for_training, hides_path,
                                     takes_empty_inputs, std::move(called_back)})};
}

void DropFile(const Loader& loader) { loader.shared->DropFile(); }

Program Load(const Loader& loader, const NamedTensors& inputs, bool symbolic) {
  frontend::LoadOptions options{.input_values = inputs, .symbolic = symbolic};
  for (const auto& [name, tensor] : inputs) options.input_types[name] = tensor.type();
  return WithoutGil([&] { return loader.shared->Load(options); });
}

ModelEntry EntryOf(const EntrySource& source) {
  const auto& [name, loader, input_names, is_symbolic] = source;
  return {.name = name,
          .load =
              [shared = loader.shared](const frontend::LoadOptions& options) {
                return Guard([&] { return shared->Load(options); });
              },
          .input_names = input_names,
          .has_symbolic_inputs = is_symbolic};
}

std::tuple<Strings, Strings, Strings, ChangedInputList> TakeFindings(const Loader& loader) {
  return loader.shared->TakeFindings();
}

}  // namespace frit::python
