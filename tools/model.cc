#include "frit/tools/model.h"

#include <iostream>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "frit/compiler/plan/lowering.h"
#include "frit/compiler/variants/session_internals.h"
#include "frit/frontend/import/load.h"
#include "frit/hlir/backend.h"
#include "frit/ir/core/specialize.h"
#include "frit/ir/error.h"
#include "frit/ir/io/file_copy.h"
#include "frit/ir/io/tensor_files.h"
#include "frit/ir/reference/compare.h"
#include "frit/passes/flags.h"
#include "frit/runtime/process_group.h"
#include "frit/tools/outputs.h"
#include "frit/tools/single_use_entry.h"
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
DEFINE_bool(autotune, false, "Time a GPU's best candidates for each matmul, and take the fastest.");
DEFINE_uint32(deterministic_megabytes, frit::hlir::LibraryOptions().deterministic_megabytes,
              "The most working memory that a GPU spends to repeat attention's gradient exactly.");
DEFINE_string(arch, "", "The target's instruction set, such as avx2. Empty means this machine's.");
DEFINE_string(pipeline, "inference", "The default pipeline to use: inference or training.");
DEFINE_string(passes, "", "The passes to run in place of a pipeline, with ',' between them.");
DEFINE_bool(train, false,
            "Takes the model's training step, with AdamW, through the training pipeline.");
DEFINE_string(precision, "f32", "bf16 gives matmuls and convolutions bf16 operands.");
DEFINE_string(quantize, "", "int8 or int4 holds the weights of layers in that many bits.");
DEFINE_string(quantize_skip, "",
              "Patterns for the names of layers that --quantize leaves, with ',' between them.");
DEFINE_string(calibration, "",
              "A file like that of --inputs, with examples along each first axis. With it, "
              "--quantize also quantises convolutions.");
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

bool Trains() {
  return gflags::GetCommandLineFlagInfoOrDie("pipeline").default_value == "training";
}

// Whether the pipeline has to add MixedPrecision. BuildTrainingStep has already applied it to a
// training step.
bool RoundsInPipeline() { return PrecisionFromFlags() == training::Precision::kBf16 && !Trains(); }

Tensor LearningRate() { return Tensor::Full({DType::kF64, {}}, 1e-3); }

// Imports one file with what the flags say, any number of times.
class Importer {
 public:
  Importer(const std::string& path, bool takes_inputs) : path_(path) {
    Require(!IsCompiledFile(path), path,
            " is compiled already, and only run, bench and compile take it");
    const MappedFile& file = Open();
    if (takes_inputs) inputs_ = InputsFromFlags([&] { return InputNamesOf(file); });
  }

  const std::optional<NamedTensors>& inputs() const { return inputs_; }

  frontend::Program Import(const frontend::LoadOptions& wanted) {
    frontend::LoadOptions options = wanted;
    if (inputs_ && options.input_types.empty()) {
      for (const auto& [name, tensor] : *inputs_) options.input_types[name] = tensor.type();
      options.input_values = *inputs_;
    }
    options.for_training = FLAGS_train || Trains();
    options.warn = [&](std::string_view warning) {
      if (warnings_.emplace(warning).second) wanted.warn ? wanted.warn(warning) : Warn(warning);
    };
    frontend::Program program = OrThrow(frontend::LoadProgram(Open(), options));
    for (const FileCopy* part : Open().copy().WithCompanions()) {
      CheckIsNoOutput(part->path(), "part of the model");
    }
    if (!FLAGS_weights.empty()) {
      if (!weights_) weights_ = training::WeightsOf(ReadTensorFile(FLAGS_weights));
      About(FLAGS_weights, [&] { OrThrow(program.ReplaceWeights(*weights_)); });
    }
    // Such a program is seldom imported again, and its weights can go as soon as they are packed.
    if (!program.module().has_symbols()) {
      file_.reset();
      weights_.reset();
    }
    OrThrow(program.Fetch(SplitList(FLAGS_fetch)));
    if (!FLAGS_train) return program;
    return OrThrow(training::BuildTrainingStep(std::move(program),
                                               {.precision = PrecisionFromFlags(),
                                                .quantize = FLAGS_quantize,
                                                .quantize_skip = SplitList(FLAGS_quantize_skip)},
                                               TargetFromFlags()));
  }

 private:
  const MappedFile& Open() {
    if (!file_) file_ = OrThrow(MappedFile::Open(path_));
    return *file_;
  }

  std::string path_;
  std::optional<MappedFile> file_;
  std::optional<NamedTensors> inputs_;
  std::optional<NamedTensors> weights_;
  std::set<std::string> warnings_;
};

}  // namespace

void Warn(std::string_view warning) {
  // Every rank has the same warnings.
  const runtime::ProcessGroup* ranks = runtime::JoinedGroup();
  if (ranks == nullptr || ranks->rank() == 0) std::cerr << "frit: warning: " << warning << "\n";
}

std::vector<std::string_view> WithModelFlags(std::vector<std::string_view> own) {
  own.insert(own.end(), {"inputs", "exact_shapes", "weights", "fetch", "target", "arch",
                         "allow_tf32", "autotune", "deterministic_megabytes", "precision",
                         "pipeline", "passes", "quantize", "quantize_skip", "calibration"});
  return own;
}

std::vector<std::string_view> WithBuildFlags(std::vector<std::string_view> own) {
  own.insert(own.end(), {"threads", "dump_kernels", "kernel_cache"});
  return WithModelFlags(std::move(own));
}

bool IsCompiledFile(std::string_view path) { return absl::EndsWithIgnoreCase(path, ".fritx"); }

Strings InputNamesOf(const MappedFile& file) {
  Strings names;
  for (const auto& input : OrThrow(frontend::DeclaredInputs(file))) names.push_back(input.name);
  return names;
}

Shapes ShapesFromFlags() { return FLAGS_exact_shapes ? Shapes::kExact : Shapes::kSymbolic; }

LoadedModel LoadModel(const std::string& path, Shapes shapes) {
  Importer importer(path, /*takes_inputs=*/true);
  LoadedModel model{importer.Import({.symbolic = shapes == Shapes::kSymbolic}), importer.inputs()};
  if (FLAGS_train && model.inputs) {
    (*model.inputs)[std::string(training::kLearningRateInput)] = LearningRate();
  }
  return model;
}

ModelEntry EntryOfPath(const std::string& path, bool takes_inputs) {
  return {.load = [importer = std::make_shared<Importer>(path, takes_inputs)](
                      frontend::LoadOptions options) {
    options.symbolic = options.symbolic && !FLAGS_exact_shapes;
    return Guard([&] { return importer->Import(options); });
  }};
}

Model CompileAtHints(const std::string& path, frontend::Program program, CompileOptions options) {
  // A size from data may fail a guard, and then the file is imported again.
  ModelEntry entry = ReadsSizes(program.module()) ? EntryOfPath(path, /*takes_inputs=*/true)
                                                  : SingleUseEntry(std::move(program));
  const Model model =
      OrThrow(CreateModel({std::move(entry)}, {.compile = std::move(options), .warn = Warn}));
  compiler::SessionInternals::CompileAtHints(model);
  return model;
}

void RefuseCompilingFlags(const std::string& path) {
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
}

std::optional<NamedTensors> InputsFromFlags(const std::function<Strings()>& names) {
  if (FLAGS_inputs.empty()) return std::nullopt;
  return ReadTensorFile(FLAGS_inputs, names);
}

Tensors InputsFor(const LoadedModel& model) {
  const Module& module = model.program.module();
  if (!model.inputs) {
    Tensors inputs = SeededInputs(module);
    if (FLAGS_train) inputs.back() = LearningRate();
    return inputs;
  }
  return About(FLAGS_inputs,
               [&] { return runtime::OrderInputs(compiler::InputPorts(module), *model.inputs); });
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
  // A training step has quantised its frozen weights already.
  if (!Trains()) pipeline.quantization = {FLAGS_quantize, SplitList(FLAGS_quantize_skip)};
  if (!FLAGS_calibration.empty()) {
    pipeline.quantization.calibration =
        ReadTensorFile(FLAGS_calibration, [] { return Strings{""}; });
    Require(!pipeline.quantization.calibration.empty(), FLAGS_calibration, " holds no tensor");
  }
  passes::OptimizeOptions options =
      names.empty() && FLAGS_pipeline == "inference"
          ? passes::DefaultInferenceOptimizeOptions(TargetFromFlags(), pipeline)
          : passes::NamedPassesOptimizeOptions(names, TargetFromFlags(), pipeline);
  OrThrow(options.status);
  // A model may be compiled for several shapes.
  options.warn = [given = std::make_shared<std::set<std::string>>()](std::string_view warning) {
    if (given->emplace(warning).second) Warn(warning);
  };
  return options;
}

std::string CacheDirFromFlags() { return FLAGS_kernel_cache ? DefaultCacheDir() : ""; }

CompileOptions CompileOptionsFromFlags() {
  CompileOptions options{.target = TargetFromFlags(),
                         .pool = PoolFromFlags(),
                         .dump_dir = FLAGS_dump_kernels,
                         .optimize = PassesFromFlags(),
                         .allow_tf32 = FLAGS_allow_tf32,
                         .cache_dir = CacheDirFromFlags(),
                         .libraries = {FLAGS_autotune, FLAGS_deterministic_megabytes}};
  const bool names_passes = !IsDefault("pipeline") || !FLAGS_passes.empty() || RoundsInPipeline() ||
                            !FLAGS_quantize.empty() ||
                            !OrThrow(passes::PipelineOptionsFromFlags()).enable_passes.empty();
  if (hlir::GetBackend(FLAGS_target).RunsProgramsAsGiven() && !names_passes) {
    options.optimize.reset();
  }
  return options;
}

bool IsDefault(const char* flag) { return gflags::GetCommandLineFlagInfoOrDie(flag).is_default; }

}  // namespace frit::tools
