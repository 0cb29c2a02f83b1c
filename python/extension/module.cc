// The functions of frit._native, which frit/_native.pyi describes.

#include "frit/python/extension/arrays.h"

// Python's header must come before the system's.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "absl/hash/hash.h"
#include "frit/compiler/compiled_file.h"
#include "frit/frontend/import/load.h"
#include "frit/frontend/import/pt2/pytree.h"
#include "frit/hlir/backend.h"
#include "frit/ir/io/file_copy.h"
#include "frit/ir/io/safetensors.h"
#include "frit/ir/io/tensor_files.h"
#include "frit/ir/text/text.h"
#include "frit/python/extension/building.h"
#include "frit/python/extension/files.h"
#include "frit/training/settings.h"
#include "frit/training/trainer.h"

namespace frit::python {
namespace {

using frontend::Program;
using Trainer = std::unique_ptr<training::Trainer>;
// A name, a dtype and a shape.
using Port = std::tuple<std::string, std::string, Ints>;
using Ports = std::vector<Port>;

PyObject* error_class = nullptr;
PyObject* unsupported_class = nullptr;

// Arrays

Ports PortsOf(std::span<const runtime::Port> ports) {
  Ports described;
  for (const auto& [name, type, key] : ports) {
    described.emplace_back(name, DTypeName(type.dtype), type.shape);
  }
  return described;
}

Bytes KeyOf(const Arrays& arrays, const Ints& by_value) {
  std::string key;
  const auto append = [&](const void* data, size_t bytes) {
    key.append(static_cast<const char*>(data), bytes);
  };
  for (const Tensor& tensor : arrays.tensors) {
    key += {static_cast<char>(tensor.dtype()), static_cast<char>(tensor ? tensor.rank() : -1)};
    append(tensor.shape().data(), tensor.rank() * sizeof(int64_t));
  }
  for (const int64_t index : by_value) {
    if (const Tensor& tensor = arrays.tensors.at(index)) append(tensor.data(), tensor.num_bytes());
  }
  return {std::move(key)};
}

NamedTensors CopiesOf(const Strings& names, const Arrays& arrays) {
  NamedTensors copies;
  for (size_t index = 0; index < arrays.tensors.size(); ++index) {
    if (arrays.tensors[index]) copies[names.at(index)] = arrays.tensors[index].Clone();
  }
  return copies;
}

Ports ListTensors(const NamedTensors& tensors) {
  std::vector<runtime::Port> ports;
  for (const auto& [name, tensor] : tensors) ports.push_back({name, tensor.type()});
  return PortsOf(ports);
}

void CopyTensorOut(const NamedTensors& tensors, const std::string& name, PyObject* array) {
  const Tensor& tensor = tensors.at(name);
  Arrays output;
  AddOutput(array, tensor.type(), output);
  std::memcpy(output.tensors[0].data(), tensor.data(), tensor.num_bytes());
}

void AddTensor(NamedTensors& tensors, const std::string& name, const std::string& dtype,
               const Ints& shape, const std::string& elements) {
  const Tensor tensor({ParseDType(dtype).value(), shape});
  Require(tensor.num_bytes() == std::ssize(elements), "'", name, "' has the wrong size");
  std::ranges::copy(elements, reinterpret_cast<char*>(tensor.data()));
  tensors[name] = tensor;
}

// Programs

std::vector<Bytes> ContentsOf(const MappedFile& file) {
  std::vector<Bytes> contents;
  for (const FileCopy* copy : file.copy().WithCompanions()) {
    contents.push_back({std::string(copy->contents())});
  }
  return contents;
}

std::vector<std::tuple<std::string, bool>> DeclaredInputs(const MappedFile& file) {
  std::vector<std::tuple<std::string, bool>> inputs;
  for (const auto& input : WithoutGil([&] { return OrThrow(frontend::DeclaredInputs(file)); })) {
    inputs.emplace_back(input.name, input.is_symbolic);
  }
  return inputs;
}

Program Load(const MappedFile& file, const NamedTensors& inputs, PyObject* report,
             const std::string& default_dtype, bool for_training) {
  Strings warnings;
  Strings needed_values;
  frontend::LoadOptions options{
      .input_values = inputs,
      .warn = [&](std::string_view warning) { warnings.emplace_back(warning); },
      .on_value_needed = [&](std::string_view name) { needed_values.emplace_back(name); },
      .default_dtype = ParseDType(default_dtype).value(),
      .for_training = for_training};
  for (const auto& [name, tensor] : inputs) options.input_types[name] = tensor.type();
  absl::StatusOr<Program> program;
  WithoutGil([&] { program = frontend::LoadProgram(file, options); });
  const Object reported(PyObject_CallFunctionObjArgs(report, ToPython(warnings).get(),
                                                     ToPython(needed_values).get(), nullptr));
  return OrThrow(std::move(program));
}

void ReplaceWeights(Program& program, const NamedTensors& weights) {
  OrThrow(program.ReplaceWeights(training::WeightsOf(weights)));
}

Strings InputNames(const Program& program) {
  Strings names;
  for (const Value input : program.module().body().inputs()) names.emplace_back(input.name());
  return names;
}

// An input that a .pt2 model changes comes back under its name, with a number if that is taken.
std::vector<std::tuple<std::string, int64_t>> ChangedInputs(const Program& program) {
  const Block& body = program.module().body();
  std::map<std::string_view, Value> inputs;
  for (const Value input : body.inputs()) inputs[input.name()] = input;
  std::vector<std::tuple<std::string, int64_t>> changed;
  for (int64_t index = std::ssize(body.results()) - 1; index >= 0; --index) {
    const std::string_view name = program.module().output_names()[index].name;
    const auto input = inputs.extract(name.substr(0, name.find('.')));
    if (input && input.mapped() != body.results()[index]) changed.emplace_back(input.key(), index);
  }
  return changed;
}

void Fetch(Program& program, const Strings& names) { OrThrow(program.Fetch(names)); }

// Options

Target TargetFrom(PyObject* options) {
  return {Attribute<std::string>(options, "target"), Attribute<std::string>(options, "arch")};
}

passes::OptimizeOptions PassesFrom(PyObject* options) {
  const Target target = TargetFrom(options);
  const auto names = Attribute<std::optional<Strings>>(options, "passes");
  const passes::PipelineOptions pipeline{
      .enable_passes = Attribute<std::string>(options, "enable_passes"),
      .disable_passes = Attribute<std::string>(options, "disable_passes")};
  const bool is_given = hlir::GetBackend(target.key).RunsProgramsAsGiven();
  if (names ? names->empty() : is_given && pipeline.enable_passes.empty()) return {};
  passes::OptimizeOptions chosen =
      names ? passes::NamedPassesOptimizeOptions(*names, target, pipeline)
      : Attribute<bool>(options, "is_training")
          ? passes::DefaultTrainingOptimizeOptions(target, pipeline)
          : passes::DefaultInferenceOptimizeOptions(target, pipeline);
  OrThrow(chosen.status);
  return chosen;
}

std::shared_ptr<runtime::ThreadPool> PoolFrom(PyObject* options) {
  // Never destroyed, so that the next model need not start the threads again.
  static auto* const pools = new std::set<std::shared_ptr<runtime::ThreadPool>>;
  const int64_t threads = std::min<int64_t>(Attribute<int64_t>(options, "threads"), INT_MAX);
  return *pools->insert(runtime::SharedThreadPool(static_cast<int>(threads))).first;
}

// A hash of each megabyte of the one array, which holds within this process.
Bytes Checksums(const Arrays& arrays, PyObject* options) {
  constexpr int64_t kChunk = 1 << 20;
  const Tensor& tensor = arrays.tensors.at(0);
  const std::string_view bytes(reinterpret_cast<const char*>(tensor.data()), tensor.num_bytes());
  std::vector<size_t> sums(CeilDiv(tensor.num_bytes(), kChunk));
  const std::shared_ptr<runtime::ThreadPool> pool = PoolFrom(options);
  WithoutGil([&] {
    pool->ParallelFor(static_cast<int>(sums.size()), [&](int index) {
      sums[index] = absl::HashOf(bytes.substr(index * kChunk, kChunk));
    });
  });
  return {std::string(reinterpret_cast<const char*>(sums.data()), sums.size() * sizeof(sums[0]))};
}

CompileOptions CompileOptionsFrom(PyObject* options) {
  return {.target = TargetFrom(options),
          .pool = PoolFrom(options),
          .optimize = PassesFrom(options),
          .allow_tf32 = Attribute<bool>(options, "allow_tf32"),
          .cache_dir = Attribute<bool>(options, "kernel_cache") ? DefaultCacheDir() : ""};
}

Strings AllPasses() {
  Strings names;
  for (const passes::Pass* pass : passes::AllPasses()) names.push_back(pass->name);
  return names;
}

Strings Pipeline(PyObject* options) {
  passes::OptimizeOptions chosen = PassesFrom(options);
  std::ranges::copy(chosen.graph_passes, std::back_inserter(chosen.program_passes));
  return chosen.program_passes;
}

// Each of these takes the program's contents, so that the weights which a pass replaces are freed.

std::string Text(Program& program, PyObject* options, std::optional<int64_t> most_elements) {
  const Target target = TargetFrom(options);
  const passes::OptimizeOptions chosen = PassesFrom(options);
  const PrintOptions print{.elide_constants_above = most_elements};
  return WithoutGil([&] {
    Program taken = std::exchange(program, {});
    if (chosen.graph_passes.empty()) {
      return PrintModule(
          OrThrow(passes::OptimizeProgram(std::move(taken), {}, target, chosen)).module(), print);
    }
    return PrintModule(OrThrow(passes::Optimize(std::move(taken), {}, target, chosen)).module(),
                       print);
  });
}

void Save(Program& program, PyObject* options, const std::string& path) {
  const CompileOptions compile = CompileOptionsFrom(options);
  WithoutGil([&] { OrThrow(CompileToFile(std::exchange(program, {}), path, compile)); });
}

// Running

struct Seat {
  std::unique_ptr<runtime::Context> context;
  // Zero, or the `ForkGeneration` of the process in which a call has it.
  int taken_in = 0;
};

struct Runner {
  std::shared_ptr<const runtime::Executable> executable;
  // As many as have run at once. The GIL guards the list.
  std::vector<std::shared_ptr<Seat>> seats;
};

// One call's use of a context. A forked child takes over those of the threads that it lacks, since
// they hold the model's buffers.
class BorrowedContext {
 public:
  explicit BorrowedContext(Runner& runner) {
    const auto is_free = [](const auto& seat) { return seat->taken_in != ForkGeneration(); };
    if (const auto found = std::ranges::find_if(runner.seats, is_free);
        found != runner.seats.end()) {
      seat_ = *found;
    } else {
      seat_ = std::make_shared<Seat>(
          WithoutGil([&] { return OrThrow(runtime::Context::Create(runner.executable)); }));
      runner.seats.push_back(seat_);
    }
    seat_->taken_in = ForkGeneration();
  }
  BorrowedContext(const BorrowedContext&) = delete;
  ~BorrowedContext() { seat_->taken_in = 0; }

  runtime::Context* operator->() const { return seat_->context.get(); }

 private:
  std::shared_ptr<Seat> seat_;
};

Runner CompileProgram(Program& program, PyObject* options) {
  const CompileOptions compile = CompileOptionsFrom(options);
  return {WithoutGil([&] { return OrThrow(Compile(std::exchange(program, {}), compile)); })};
}

std::tuple<Runner, Strings> ReadCompiled(const std::string& path, PyObject* options) {
  Strings warnings;
  const CompiledFileOptions load{.pool = PoolFrom(options), .warn = [&](std::string_view warning) {
                                   warnings.emplace_back(warning);
                                 }};
  Runner runner{WithoutGil([&] { return OrThrow(LoadCompiledFile(path, load)); })};
  return {std::move(runner), std::move(warnings)};
}

std::tuple<Ports, Ports, bool> Describe(const Runner& runner) {
  const runtime::Executable& executable = *runner.executable;
  return {PortsOf(executable.inputs()), PortsOf(executable.outputs()),
          !executable.plan().states.empty()};
}

Tensors InOrder(std::span<const runtime::Port> ports, const Arrays& arrays, const Ints& order) {
  Tensors tensors;
  tensors.reserve(order.size());
  for (size_t index = 0; index < ports.size(); ++index) {
    Require(static_cast<bool>(tensors.emplace_back(arrays.tensors.at(order.at(index)))), "input '",
            ports[index].name, "' is missing");
  }
  return tensors;
}

void Run(Runner& runner, const Arrays& inputs, const Ints& order,
         const std::vector<PyObject*>& outputs, uint64_t random_counter) {
  const Tensors ordered = InOrder(runner.executable->inputs(), inputs, order);
  Arrays written;
  for (const runtime::Port& port : runner.executable->outputs()) {
    AddOutput(outputs.at(written.tensors.size()), port.type, written);
  }
  const BorrowedContext context(runner);
  context->set_random_counter(random_counter);
  WithoutGil([&] { OrThrow(context->Run(ordered, written.tensors)); });
}

void DropState(Runner& runner) { runner.seats.clear(); }

NamedTensors GetState(Runner& runner) {
  const BorrowedContext context(runner);
  return WithoutGil([&] {
    NamedTensors tensors;
    for (const runtime::State& state : runner.executable->plan().states) {
      tensors[state.names[0]] = OrThrow(context->GetParameter(state.names[0]));
    }
    return tensors;
  });
}

void SetState(Runner& runner, const NamedTensors& tensors) {
  const BorrowedContext context(runner);
  WithoutGil([&] {
    for (const runtime::State& state : runner.executable->plan().states) {
      const auto found = tensors.find(state.names[0]);
      if (found != tensors.end()) OrThrow(context->SetParameter(found->first, found->second));
    }
  });
}

Runner ShareExecutable(const Runner& runner) { return {runner.executable}; }

// Training

training::TrainingOptions TrainingOptionsFrom(PyObject* settings) {
  using training::Optimizer;
  const auto optimizer = Attribute<std::string>(settings, "optimizer");
  const auto betas = Attribute<std::vector<double>>(settings, "betas");
  const training::Hyperparameters common{
      .weight_decay = Attribute<std::optional<double>>(settings, "weight_decay"),
      .momentum = Attribute<double>(settings, "momentum"),
      .nesterov = Attribute<bool>(settings, "nesterov"),
      .beta1 = betas.at(0),
      .beta2 = betas.at(1),
      .eps = Attribute<double>(settings, "eps")};
  training::Hyperparameters undecayed = common;
  undecayed.weight_decay = 0;
  return {.optimizer = optimizer == "sgd"    ? Optimizer::kSgd
                       : optimizer == "adam" ? Optimizer::kAdam
                                             : Optimizer::kAdamW,
          .hyperparameters = common,
          .groups = {{.patterns = Attribute<Strings>(settings, "freeze"), .is_frozen = true},
                     {Attribute<Strings>(settings, "no_decay"), undecayed}},
          .accumulation_steps = Attribute<int64_t>(settings, "accumulate"),
          .max_gradient_norm = Attribute<std::optional<double>>(settings, "clip_norm"),
          .precision = Attribute<std::string>(settings, "precision") == "bf16"
                           ? training::Precision::kBf16
                           : training::Precision::kF32};
}

Trainer NewTrainer(Program& program, PyObject* options, PyObject* settings) {
  const CompileOptions compile = CompileOptionsFrom(options);
  const training::TrainingOptions step = TrainingOptionsFrom(settings);
  Trainer trainer = WithoutGil([&] {
    return OrThrow(training::Trainer::Create(std::exchange(program, {}), step, compile));
  });
  trainer->Seed(Attribute<uint64_t>(settings, "seed"));
  return trainer;
}

Ports TrainerInputs(const Trainer& trainer) { return PortsOf(trainer->inputs()); }

double Step(Trainer& trainer, const Arrays& batch, const Ints& order, double learning_rate) {
  const Tensors ordered = InOrder(trainer->inputs(), batch, order);
  return WithoutGil([&] { return OrThrow(trainer->Step(ordered, learning_rate)); });
}

int64_t StepsDone(const Trainer& trainer) { return trainer->steps_done(); }

NamedTensors Checkpoint(Trainer& trainer) {
  return WithoutGil([&] { return OrThrow(trainer->Checkpoint()); });
}

void Resume(Trainer& trainer, const NamedTensors& checkpoint) {
  WithoutGil([&] { OrThrow(trainer->Resume(checkpoint)); });
}

std::vector<Strings> SettingsOf(const NamedTensors& checkpoint) {
  std::vector<Strings> pairs;
  for (const auto& [name, text] : training::SettingsOf(checkpoint)) pairs.push_back({name, text});
  return pairs;
}

void AddSettings(NamedTensors& checkpoint, const std::vector<Strings>& pairs) {
  for (const Strings& pair : pairs) training::AddSettings({{pair.at(0), pair.at(1)}}, checkpoint);
}

void WriteCheckpoint(const NamedTensors& checkpoint, const std::string& path) {
  Require(!IsNamedForNumpy(path), "a checkpoint is a safetensors file, so it cannot be named ",
          path);
  WithoutGil([&] {
    for (const auto& [name, tensor] : checkpoint) {
      Require(std::ranges::none_of(tensor.ToDoubles(), [](double x) { return std::isnan(x); }), "'",
              name, "' holds a NaN, so ", path, " is left as it was");
    }
    OrThrow(WriteSafetensors(path, checkpoint));
  });
}

PyObject* AddException(PyObject* module, const char* name, const char* doc, PyObject* base) {
  Object type(PyErr_NewExceptionWithDoc(absl::StrCat("frit.", name).c_str(), doc, base, nullptr));
  Checked(PyModule_AddObjectRef(module, name, type.get()));
  return type.Release();
}

PyObject* CreateModule() {
  static PyMethodDef functions[] = {Function<SetAdapter>("set_adapter"),
                                    Function<ViewInputs>("view"),
                                    Function<KeyOf>("key"),
                                    Function<CopiesOf>("copy_tensors"),
                                    Function<ReadTensors>("read_tensors"),
                                    Function<ListTensors>("list_tensors"),
                                    Function<CopyTensorOut>("copy_tensor_out"),
                                    Function<PathsOfTensors>("paths_of_tensors"),
                                    Function<ReadFile>("read_file"),
                                    Function<SizeOf>("size_of"),
                                    Function<PartOf>("part_of"),
                                    Function<PathsOf>("paths_of"),
                                    Function<ChecksumsOf>("checksums_of"),
                                    Function<DeclaredInputs>("declared_inputs"),
                                    Function<pt2::ParsePytreeToJson>("parse_pytree"),
                                    Function<Load>("load"),
                                    Function<ReplaceWeights>("replace_weights"),
                                    Function<InputNames>("input_names"),
                                    Function<ChangedInputs>("changed_inputs"),
                                    Function<Checksums>("checksums"),
                                    Function<SettingsOf>("settings_of"),
                                    Function<AddSettings>("add_settings"),
                                    Function<Fetch>("fetch"),
                                    Function<NewProgram>("new_program"),
                                    Function<AddInput>("add_input"),
                                    Function<AddConstant>("add_constant"),
                                    Function<AddOp>("add_op"),
                                    Function<SetOutputs>("set_outputs"),
                                    Function<HasOp>("has_op"),
                                    Function<hlir::TargetKeys>("targets"),
                                    Function<AllPasses>("all_passes"),
                                    Function<Pipeline>("pipeline"),
                                    Function<Text>("text"),
                                    Function<Save>("save"),
                                    Function<CompileProgram>("compile"),
                                    Function<ReadCompiled>("read_compiled"),
                                    Function<Describe>("describe"),
                                    Function<Run>("run"),
                                    Function<DropState>("drop_state"),
                                    Function<GetState>("get_state"),
                                    Function<SetState>("set_state"),
                                    Function<ShareExecutable>("share_executable"),
                                    Function<AddTensor>("add_tensor"),
                                    Function<ContentsOf>("contents_of"),
                                    Function<NewTrainer>("new_trainer"),
                                    Function<TrainerInputs>("trainer_inputs"),
                                    Function<Step>("step"),
                                    Function<StepsDone>("steps_done"),
                                    Function<Checkpoint>("checkpoint"),
                                    Function<Resume>("resume"),
                                    Function<WriteCheckpoint>("write_checkpoint"),
                                    {}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "frit._native", nullptr, -1, functions};
  Object module(PyModule_Create(&definition));
  error_class = AddException(module.get(), "Error", "A model, an option or an input is wrong.",
                             PyExc_RuntimeError);
  unsupported_class = AddException(module.get(), "UnsupportedError",
                                   "The input is valid, but Frit cannot handle it.", error_class);
  return module.Release();
}

}  // namespace

void Raise(const absl::Status& status) {
  PyErr_SetObject(absl::IsUnimplemented(status) ? unsupported_class : error_class,
                  ToPython(std::string(status.message())).get());
}

}  // namespace frit::python

// NOLINTNEXTLINE(bugprone-reserved-identifier): Python derives the name from the module's.
PyMODINIT_FUNC PyInit__native() {
  try {
    return frit::python::CreateModule();
  } catch (const frit::python::PythonError&) {
    return nullptr;
  }
}
