// A model whose variants are those of a `.fritx` file.

#include <algorithm>
#include <set>
#include <utility>

#include "frit/compiler/fritx/loaded_file.h"
#include "frit/compiler/model.h"
#include "frit/compiler/variants/model_core.h"
#include "frit/ir/error.h"
#include "frit/ir/process/fork.h"
#include "frit/runtime/device_constants.h"

namespace frit {
namespace {

using compiler::Call;
using compiler::Variant;

class StoredModel : public compiler::ModelCore {
 public:
  StoredModel(const std::string& path, const CompiledFileOptions& options) : path_(path) {
    const auto file = std::make_shared<fritx::LoadedFile>(path);
    std::vector<const hlir::Graph*> graphs;
    for (const fritx::LoadedFile::Entry& entry : file->entries()) {
      for (const auto& variant : entry.variants) {
        for (const hlir::Graph& stage : variant.later_stages) graphs.push_back(&stage);
        graphs.push_back(&variant.graph);
      }
    }
    std::vector<compiler::BuiltGraph> built = file->Build(graphs, options);
    const bool shares = graphs.size() > 1 || graphs[0]->module().has_symbols();
    const Variant::Parts parts{file, file->store(),
                               shares ? std::make_shared<runtime::DeviceConstants>() : nullptr};
    auto next = built.begin();
    const auto take_next = [&](const NamedTensors& values, Variant::Stages later) {
      AddStates(next->plan());
      return std::make_shared<const Variant>(std::move(*next++), values, parts, std::move(later));
    };
    try {
      for (const auto& [name, input_names, variants] : file->entries()) {
        AddEntry(name, input_names, variants.size());
        for (const auto& [graph, values, later_stages] : variants) {
          Variant::Stages later(later_stages.size());
          for (auto& stage : later) stage = take_next({}, {});
          AddVariant(num_entries() - 1, take_next(values, std::move(later)));
        }
      }
    } catch (const Error& error) {
      throw error.Within(path);
    }
  }

  ModelSignature Signature(int entry) override { return VariantsOf(entry)[0]->whole().signature(); }

  std::vector<runtime::State> States() override { return states_; }

  void Save(const std::string&, const std::map<std::string, NamedTensors>&) override {
    Fail("the model came from ", path_, ": copy that");
  }

 private:
  void AddStates(const runtime::Plan& plan) {
    for (const runtime::State& state : plan.states) {
      const bool is_new = std::ranges::none_of(
          state.names, [&](const auto& name) { return state_names_.contains(name); });
      if (is_new) states_.push_back(state);
      state_names_.insert(state.names.begin(), state.names.end());
    }
  }

  std::shared_ptr<const Variant> NewVariant(int, const Call&, const Strings& refusals) override {
    std::string message = refusals[0];
    std::set<std::string_view> given = {refusals[0]};
    for (const std::string& refusal : refusals) {
      if (given.insert(refusal).second)
        absl::StrAppend(&message, "\n  in another variant, ", refusal);
    }
    Fail(message);
  }

  std::shared_ptr<const Variant> NewExactVariant(int, const Call&,
                                                 const absl::Status& failure) override {
    throw Error(failure).Within(path_);
  }

  std::string path_;
  std::vector<runtime::State> states_;
  std::set<std::string> state_names_;
};

}  // namespace

absl::StatusOr<Model> LoadCompiledModel(const std::string& path,
                                        const CompiledFileOptions& options) {
  const DelayForks delay;
  return Guard([&] { return Model(std::make_shared<StoredModel>(path, options)); });
}

}  // namespace frit
