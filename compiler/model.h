#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "frit/compiler/compiled_file.h"
#include "frit/ir/sizes/symbols.h"
#include "frit/runtime/context.h"

namespace frit {

namespace compiler {
class ModelCore;
class Binding;
class StagedRun;
struct SessionInternals;
}  // namespace compiler

// What an entry point takes and gives, and the calls that it holds for.
struct ModelSignature {
  struct Port {
    std::string name;
    SymbolicType type;
    // An output's second name, such as "logits". May be empty.
    std::string key;
  };

  std::vector<Port> inputs;
  std::vector<Port> outputs;
  // Has the ranges, hints and guards, and keeps the ports' sizes valid. Never null.
  std::shared_ptr<const Symbols> symbols;
  // The inputs whose values are compiled in, so that another value needs another variant.
  std::vector<std::string> value_inputs;
};

// Weights, and the code that runs them at any shape. `CreateModel` and `LoadCompiledModel` make
// one. Threads share it, each with its own `Session`. Copies are handles on the same model.
//
// `entry` names an entry point, and is the first one if empty. A list of inputs is in the order of
// the entry's `input_names`.
class Model {
 public:
  explicit Model(std::shared_ptr<compiler::ModelCore> core) : core_(std::move(core)) {}

  std::vector<std::string> entries() const;
  absl::StatusOr<std::vector<std::string>> InputNames(std::string_view entry = "") const;
  // The signature of the first variant, or else of an import. It compiles nothing.
  absl::StatusOr<ModelSignature> Signature(std::string_view entry = "") const;
  // One for each compiled variant that is kept, oldest first.
  absl::StatusOr<std::vector<ModelSignature>> Variants(std::string_view entry = "") const;
  // The parameters that some entry assigns, with their first values. It compiles nothing.
  absl::StatusOr<std::vector<runtime::State>> States() const;

  // The executable for these inputs. It is compiled only if no variant admits them. This and the
  // next fail if the model's shapes depend on data, since it then has no one executable.
  absl::StatusOr<std::shared_ptr<const runtime::Executable>> Bind(
      std::span<const Tensor> inputs, std::string_view entry = "") const;
  // The executable for the hints of `Signature`.
  absl::StatusOr<std::shared_ptr<const runtime::Executable>> BindAtHints(
      std::string_view entry = "") const;

  // Writes a `.fritx` file, whole or not at all. It warns if it finds a shape in the declared
  // ranges that the file would refuse. An entry's example, by the entry's name, is what its code is
  // tuned for.
  absl::Status Save(const std::string& path,
                    const std::map<std::string, NamedTensors>& examples = {}) const;

  // How many variants have been compiled, and how many times one was bound to a shape.
  int64_t compilations() const;
  int64_t binds() const;

 private:
  friend class Session;
  friend struct compiler::SessionInternals;
  std::shared_ptr<compiler::ModelCore> core_;
};

// What one caller needs to run a model: one arena, one copy of the state and a random counter, for
// all shapes and entries. Only one thread may use it at a time. It keeps the model alive.
class Session {
 public:
  explicit Session(Model model);
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  const Model& model() const { return model_; }

  // By name, into new tensors.
  absl::StatusOr<NamedTensors> Run(const NamedTensors& inputs, std::string_view entry = "");
  // Into the caller's tensors, as `Context::Run` does. `Bind` gives their types. With the shapes of
  // the last call, this allocates nothing, unless shapes depend on data.
  absl::Status Run(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                   std::string_view entry = "", runtime::Profiler* profiler = nullptr);

  // Gets ready to run these inputs, which may compile. The result is valid until the session is
  // bound to other shapes.
  absl::StatusOr<const runtime::Executable*> Bind(std::span<const Tensor> inputs,
                                                  std::string_view entry = "");
  // What `Bind` would give if the session is ready for these inputs already, and otherwise null. It
  // never waits.
  const runtime::Executable* BoundFor(std::span<const Tensor> inputs,
                                      std::string_view entry = "") const;

  // As `Bind` and `Run`, for tensors in a device's memory. `Context::Enqueue` says when it waits,
  // how a failure is reported, and what `workspace` is. A session stays on the device of its first
  // call.
  absl::StatusOr<const runtime::Executable*> BindOn(int ordinal,
                                                    std::span<const runtime::DeviceTensor> inputs,
                                                    std::string_view entry = "");
  absl::Status Enqueue(runtime::DeviceStream stream, std::span<const runtime::DeviceTensor> inputs,
                       std::span<const runtime::DeviceTensor> outputs, std::string_view entry = "",
                       void* workspace = nullptr);
  absl::Status Wait();

  // Each copies the value of one of the model's `States`.
  absl::StatusOr<Tensor> GetParameter(std::string_view name);
  absl::Status SetParameter(std::string_view name, const Tensor& value);

  // As in `Context`.
  uint64_t random_counter() const;
  void set_random_counter(uint64_t counter);

 private:
  friend struct compiler::SessionInternals;

  // `ordinal` is absent for a call on host tensors.
  void BindFor(std::optional<int> ordinal, std::span<const Tensor> inputs, std::string_view entry);
  bool IsBoundFor(std::span<const Tensor> inputs, std::string_view entry) const;
  void SwitchTo(std::shared_ptr<const compiler::Binding> binding, std::optional<int> ordinal);
  void Use(const std::shared_ptr<const runtime::Executable>& executable,
           std::optional<int> ordinal = std::nullopt);

  Model model_;
  std::shared_ptr<const compiler::Binding> binding_;
  int64_t epoch_ = 0;
  std::unique_ptr<runtime::Context> context_;
  std::unique_ptr<compiler::StagedRun> staged_run_;
  // What was set before the context had a place for it.
  NamedTensors unsent_parameters_;
  uint64_t first_random_counter_ = 0;
};

// Loads what `Model::Save` or `CompileToFile` wrote, and needs no code generator. A call that fails
// the stored guards is refused. The file holds machine code, so trust it as you would a program.
absl::StatusOr<Model> LoadCompiledModel(const std::string& path,
                                        const CompiledFileOptions& options = {});

}  // namespace frit
