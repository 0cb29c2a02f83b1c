#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "frit/compiler/create_model.h"
#include "frit/compiler/stages.h"
#include "frit/compiler/variants/importing.h"
#include "frit/compiler/variants/model_core.h"
#include "frit/runtime/device_constants.h"

namespace frit::compiler {

// A model that imports and compiles a variant for a call that none admits.
class CompilingModel : public ModelCore {
 public:
  CompilingModel(std::vector<ModelEntry> entries, ModelOptions options);

  ModelSignature Signature(int entry) override;
  std::vector<runtime::State> States() override;
  void Save(const std::string& path, const std::map<std::string, NamedTensors>& examples) override;

 private:
  // What the members below hold changes only in a turn.
  struct Source {
    ModelEntry entry;
    // Once the entry has been imported.
    std::optional<ModelSignature> signature;
    // An import with no call, which the first compilation may be able to use.
    std::optional<Import> spare;
  };

  // The whole program, unless its shapes depend on data.
  struct Stage {
    frontend::Program program;
    // For a check, if the stage is not the first.
    std::optional<NamedTensors> inputs;
  };
  struct Stages {
    std::vector<Stage> list;
    // As in `Import`.
    NamedTensors values;
  };

  std::shared_ptr<const Variant> NewVariant(int entry, const Call& call,
                                            const Strings& refusals) override;
  std::shared_ptr<const Variant> NewExactVariant(int entry, const Call& call,
                                                 const absl::Status& failure) override;

  void ImportOnce(int entry);
  std::optional<Import> TakeSpare(int entry, const Call& call, bool symbolic);
  void NoteStates(const Module& module);
  Import ProgramFor(int entry, const Call& call, bool symbolic);
  std::optional<NamedTensors> InputsToCheck(const Module& module, const Call& call) const;
  Stages StagesFor(int entry, Call call, bool symbolic);
  hlir::Graph Optimize(int entry, Stages& stages, size_t stage, const Call& call,
                       std::optional<Checker>& checker) const;
  std::shared_ptr<const Variant> Compile(int entry, const Call& call, bool symbolic);
  std::vector<Call> CallsToSave(int entry, const NamedTensors* example) const;
  void Warn(int entry, const std::string& warning) const;

  std::vector<Source> sources_;
  ModelOptions options_;
  ModelStates states_;
  hlir::KernelCache cache_;
  SharedTensors tensors_;
  std::shared_ptr<runtime::DeviceConstants> device_constants_ =
      std::make_shared<runtime::DeviceConstants>();
};

}  // namespace frit::compiler
