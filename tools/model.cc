#include "frit/tools/model.h"

#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "frit/compiler/plan/lowering.h"
#include "frit/frontend/import/load.h"
#include "frit/hlir/backend.h"
#include "frit/ir/core/specialize.h"
#include "frit/ir/error.h"
#include "frit/ir/io/file_copy.h"
#include "frit/ir/io/tensor_files.h"
#include "frit/ir/reference/compare.h"
#include "frit/passes/flags.h"
#include "frit/tools/outputs.h"
#include "frit/training/trainer.h"
#include "gflags/gflags.h"

DEFINE_string(inputs, "",
              "A safetensors, .npz or .npy file with the inputs. Their shapes bind the model's "
              "symbolic dimensions. Without it the inputs are seeded.");
DEFINE_bool(exact_shapes, false,
            "Compile for the shapes of --inputs alone, or else for those of the model's example.");
DEFINE_string(
    weights, "",
    "A safetensors file, an index of shards or a .npz file that replaces weights by name.");
DEFINE_string(fetch, "", "The values to have as outputs, by name, with ',' between them.");
DEFINE_string(target, "cpu", "What to compile for. `frit --help` lists the targets.");
DEFINE_bool(allow_tf32, false, "Let a GPU compute f32 matmuls and convolutions in TF32.");
DEFINE_string(arch, "", "The target's instruction set, such as avx2. Empty means this machine's.");
DEFINE_string(pipeline, "inference", "The default pipeline to use: inference or training.");
DEFINE_string(passes, "", "The passes to run in place of a pipeline, with ',' between them.");
DEFINE_bool(train, false,
            "Takes the model's training step, with AdamW, through the training pipeline.");
DEFINE_string(precision, "f32", "bf16 gives matmuls and convolutions bf16 operands.");
DEFINE_int32(threads, 0, "The number of threads. 0 means one for each processor.");
DEFINE_string(dump_kernels, "", "A folder to write each generated kernel's source to.");
DEFINE_bool(kernel_cache, true,
            "Keep generated kernels on the disk, under $FRIT_CACHE_DIR or ~/.cache/frit.");

namespace frit::tools {

Strings SplitList(std::string_view list) {
  Strings items = absl::StrSplit(list, ',', absl::SkipWhitespace());
  for (std::string& item : items) absl::StripAsciiWhitespace(&item);
  return items;
}

namespace {

bool IsCompiledFile(std::string_view path) { return absl::EndsWithIgnoreCase(path, ".fritx"); }

bool Trains() {
  return gflags::GetCommandLineFlagInfoOrDie("pipeline").default_value == "training";
}

// Whether the pipeline has to add MixedPrecision. BuildTrainingStep has already applied it to a
// training step.
bool RoundsInPipeline() { return PrecisionFromFlags() == training::Precision::kBf16 && !Trains(); }

Strings InputNamesOf(const Module& module) {
  Strings names;
  for (const Value input : module.body().inputs()) names.push_back(input.name());
  return names;
}

Tensor LearningRate() { return Tensor::Full({DType::kF64, {}}, 1e-3); }

}  // namespace

void Warn(std::string_view warning) { std::cerr << "frit: warning: " << warning << "\n"; }

std::vector<std::string_view> WithModelFlags(std::vector<std::string_view> own) {
  own.insert(own.end(), {"inputs", "exact_shapes", "weights", "fetch", "target", "arch",
                         "allow_tf32", "precision", "pipeline", "passes"});
  return own;
}

std::vector<std::string_view> WithBuildFlags(std::vector<std::string_view> own) {
  own.insert(own.end(), {"threads", "dump_kernels", "kernel_cache"});
  return WithModelFlags(std::move(own));
}

Target LoadedModel::target() const { return compiled ? compiled->target() : TargetFromFlags(); }

Strings InputNamesOf(const MappedFile& file) {
  Strings names;
  for (const auto& input : OrThrow(frontend::DeclaredInputs(file))) names.push_back(input.name);
  return names;
}

Shapes ShapesFromFlags() { return FLAGS_exact_shapes ? Shapes::kExact : Shapes::kSymbolic; }

LoadedModel LoadModel(const std::string& path, Shapes shapes) {
  Require(!IsCompiledFile(path), path,
          " is compiled already, and only run, bench and compile take it");
  const MappedFile file = OrThrow(MappedFile::Open(path));
  LoadedModel model;
  frontend::LoadOptions options{.warn = Warn,
                                .for_training = FLAGS_train || Trains(),
                                .symbolic = shapes == Shapes::kSymbolic};
  if (!FLAGS_inputs.empty()) {
    model.inputs = ReadTensorFile(FLAGS_inputs, [&] { return InputNamesOf(file); });
    for (const auto& [name, tensor] : *model.inputs) options.input_types[name] = tensor.type();
    options.input_values = *model.inputs;
  }
  model.program = OrThrow(frontend::LoadProgram(file, options));
  for (const FileCopy* part : file.copy().WithCompanions()) {
    CheckIsNoOutput(part->path(), "part of the model");
  }
  if (!FLAGS_weights.empty()) {
    const NamedTensors weights = training::WeightsOf(ReadTensorFile(FLAGS_weights));
    About(FLAGS_weights, [&] { OrThrow(model.program.ReplaceWeights(weights)); });
  }
  OrThrow(model.program.Fetch(SplitList(FLAGS_fetch)));
  if (FLAGS_train) {
    model.program = OrThrow(
        training::BuildTrainingStep(std::move(model.program), {.precision = PrecisionFromFlags()}));
    if (model.inputs) (*model.inputs)[std::string(training::kLearningRateInput)] = LearningRate();
  }
  return model;
}

LoadedModel LoadModelToRun(const std::string& path) {
  if (!IsCompiledFile(path)) return LoadModel(path);
  const std::vector<std::string_view> of_model = WithModelFlags({"train", "dump_kernels"});
  const std::string pipeline_file = gflags::GetCommandLineFlagInfoOrDie("enable_passes").filename;
  std::vector<gflags::CommandLineFlagInfo> flags;
  gflags::GetAllFlags(&flags);
  for (const gflags::CommandLineFlagInfo& flag : flags) {
    const bool compiles =
        flag.filename == pipeline_file || std::ranges::count(of_model, flag.name) > 0;
    Require(!compiles || flag.is_default || flag.name == "inputs" || flag.name == "time_passes",
            path, " is compiled already, so --", flag.name, " cannot change it");
  }
  LoadedModel model{.compiled = std::make_unique<fritx::LoadedFile>(path)};
  if (!FLAGS_inputs.empty()) {
    model.inputs = ReadTensorFile(FLAGS_inputs, [&] { return InputNamesOf(model.module()); });
  }
  return model;
}

std::shared_ptr<const runtime::Executable> CompileToRun(LoadedModel model) {
  if (!model.compiled) return OrThrow(Compile(std::move(model.program), CompileOptionsFromFlags()));
  return model.compiled->Link(PoolFromFlags(), Warn);
}

std::unique_ptr<Module> AtHints(const Module& module) {
  return Specialize(module, module.has_symbols() ? module.symbols().hints() : Ints());
}

Tensors InputsFor(const LoadedModel& model) {
  const Module& module = model.module();
  if (!model.inputs) {
    Tensors inputs = SeededInputs(module);
    if (FLAGS_train) inputs.back() = LearningRate();
    return inputs;
  }
  // Reading the ports of the model itself would pin its sizes.
  const std::vector<runtime::Port> ports = compiler::InputPorts(*AtHints(module));
  return About(FLAGS_inputs, [&] { return runtime::OrderInputs(ports, *model.inputs); });
}

training::Precision PrecisionFromFlags() {
  Require(FLAGS_precision == "f32" || FLAGS_precision == "bf16",
          "--precision must be f32 or bf16, not '", FLAGS_precision, "'");
  return FLAGS_precision == "f32" ? training::Precision::kF32 : training::Precision::kBf16;
}

Target TargetFromFlags() { return {FLAGS_target, FLAGS_arch}; }

std::shared_ptr<runtime::ThreadPool> PoolFromFlags() {
  return runtime::SharedThreadPool(FLAGS_threads);
}

passes::OptimizeOptions PassesFromFlags() {
  if (FLAGS_train)
    gflags::SetCommandLineOptionWithMode("pipeline", "training", gflags::SET_FLAGS_DEFAULT);
  Require(FLAGS_pipeline == "inference" || FLAGS_pipeline == "training",
          "--pipeline must be inference or training, not '", FLAGS_pipeline, "'");
  const Strings names = SplitList(FLAGS_passes);
  Require(names.empty() || IsDefault("pipeline"), "give --passes or --pipeline, not both");
  for (const char* flag : {"enable_passes", "disable_passes"}) {
    Require(names.empty() || IsDefault(flag), "--", flag,
            " changes a default pipeline, so it cannot go with --passes");
  }
  passes::PipelineOptions pipeline = OrThrow(passes::PipelineOptionsFromFlags());
  if (RoundsInPipeline()) {
    Require(names.empty(), "--precision changes a default pipeline, so it cannot go with --passes");
    pipeline.enable_passes += ",MixedPrecision";
  }
  passes::OptimizeOptions options =
      names.empty() && FLAGS_pipeline == "inference"
          ? passes::DefaultInferenceOptimizeOptions(TargetFromFlags(), pipeline)
          : passes::NamedPassesOptimizeOptions(names, TargetFromFlags(), pipeline);
  OrThrow(options.status);
  return options;
}

CompileOptions CompileOptionsFromFlags() {
  CompileOptions options{.target = TargetFromFlags(),
                         .pool = PoolFromFlags(),
                         .dump_dir = FLAGS_dump_kernels,
                         .optimize = PassesFromFlags(),
                         .allow_tf32 = FLAGS_allow_tf32,
                         .cache_dir = FLAGS_kernel_cache ? DefaultCacheDir() : ""};
  const bool names_passes = !IsDefault("pipeline") || !FLAGS_passes.empty() || RoundsInPipeline() ||
                            !OrThrow(passes::PipelineOptionsFromFlags()).enable_passes.empty();
  if (hlir::GetBackend(FLAGS_target).RunsProgramsAsGiven() && !names_passes) {
    options.optimize.reset();
  }
  return options;
}

bool IsDefault(const char* flag) { return gflags::GetCommandLineFlagInfoOrDie(flag).is_default; }

}  // namespace frit::tools
