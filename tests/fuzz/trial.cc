#include "frit/tests/fuzz/trial.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "frit/compiler/compile.h"
#include "frit/frontend/autodiff/autodiff.h"
#include "frit/ir/core/verifier.h"
#include "frit/ir/error.h"
#include "frit/ir/io/files.h"
#include "frit/ir/io/safetensors.h"
#include "frit/ir/proto/serialize.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/ir/text/text.h"
#include "frit/tests/fuzz/oracle.h"

namespace frit::fuzz {
namespace {

// These change results by design.
const Strings kLossyPasses = {"LinearDynamicFp16UnpackedWeight",
                              "LinearReluDynamicFp16UnpackedWeight", "MixedPrecision"};
const Strings kQuantisingPasses = {"conv2d_xpu_fuse_pass", "fc_xpu_fuse_pass"};

bool Has(const Strings& names, const std::string& name) {
  return std::ranges::count(names, name) > 0;
}

// The seed's own choices, apart from those that made its program.
Dice DiceFor(uint64_t seed, uint64_t purpose) {
  return Dice(seed * 4 + purpose + (uint64_t{1} << 63));
}

Tensor RandomTensor(const TensorType& type, Dice& dice) {
  Floats values(type.num_elements());
  std::ranges::generate(values, [&] { return dice.Signed(); });
  return Tensor::FromDoubles(type, values);
}

double Dot(const Tensor& a, const Tensor& b) {
  const Floats x = a.ToDoubles();
  return std::inner_product(x.begin(), x.end(), b.ToDoubles().begin(), 0.0);
}

// Whether the gradient is that of the function that the program computes, to f64's precision.
bool SuitsFiniteDifferences(const std::vector<Op*>& ops) {
  return std::ranges::all_of(ops, [](const Op* op) {
    if (op->name().starts_with("aten.detach") || op->name().starts_with("aten.embedding"))
      return false;
    if (op->Is("straight_through")) return false;
    // These read one triangle, and as in PyTorch have the gradient for a symmetric matrix.
    if (op->Is("cholesky_factor") || op->Is("symmetric_eigen")) return false;
    // As in PyTorch, an update that another overwrites gets a gradient too.
    if (op->Is(kScatter) && (*op)["combine"].string() == "assign") return false;
    if (op->def().is_composite()) return SuitsFiniteDifferences(Expand(*op)->body().ops());
    return std::ranges::none_of(
        op->results(), [](Value v) { return IsFloat(v.dtype()) && v.dtype() != DType::kF64; });
  });
}

// Along one random direction. It passes over a kink, a jump or a value that is not finite.
void CheckGradient(const Sample& forward, const Tensors& seeds, const Tensors& gradients,
                   Dice& dice, Statistics& statistics) {
  Tensors directions;
  double slope = 0;
  for (size_t index = 0; index < gradients.size(); ++index) {
    directions.push_back(gradients[index] ? RandomTensor(gradients[index].type(), dice) : Tensor());
    if (gradients[index]) slope += Dot(gradients[index], directions.back());
  }
  const auto loss_at = [&](double step) {
    Tensors inputs = forward.inputs;
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (!directions[index]) continue;
      Floats values = inputs[index].ToDoubles();
      for (int64_t i = 0; i < std::ssize(values); ++i)
        values[i] += step * directions[index].Get(i).AsDouble();
      inputs[index] = Tensor::FromDoubles(inputs[index].type(), values);
    }
    const auto outputs = Guard([&] { return Evaluate(forward.program.module(), inputs); });
    double loss = outputs.ok() ? 0 : NAN;
    for (size_t index = 0; outputs.ok() && index < seeds.size(); ++index) {
      if (seeds[index]) loss += Dot(seeds[index], (*outputs)[index]);
    }
    return loss;
  };
  constexpr double kStep = 1e-7;
  const double here = loss_at(0);
  const double after = (loss_at(kStep) - here) / kStep;
  const double before = (here - loss_at(-kStep)) / kStep;
  const double coarse = (loss_at(8 * kStep) - loss_at(-8 * kStep)) / (16 * kStep);
  const double allowed = 1e-3 * (std::abs(after) + 1) + 1e-7 * std::abs(here);
  if (!(std::abs(after - before) < allowed / 10 && std::abs(after - coarse) < allowed / 10) ||
      std::isnan(slope))
    return;
  ++statistics.events["gradients that agree with finite differences"];
  Require(std::abs(slope - coarse) <= allowed, "the gradient gives a slope of ", slope,
          ", and finite differences ", coarse);
}

// Adds the gradients of a random sum of the outputs as more outputs.
Sample WithGradients(const Sample& forward, Dice& dice, Statistics& statistics) {
  Sample sample = forward;
  Module& module = sample.program.module();
  Values outputs;
  Values seeds;
  Tensors seed_tensors;
  for (Value result : module.body().results()) {
    seed_tensors.push_back(IsFloat(result.dtype()) ? RandomTensor(result.type(), dice) : Tensor());
    if (!seed_tensors.back()) continue;
    outputs.push_back(result);
    seeds.push_back(Constant(module, seed_tensors.back()));
  }
  Values sources = module.body().inputs();
  std::erase_if(sources, [](Value input) { return !IsFloat(input.dtype()); });
  if (outputs.empty() || sources.empty()) return forward;
  const auto gradients = Guard([&] { return frontend::Differentiate(outputs, seeds, sources); });
  if (absl::IsUnimplemented(gradients.status())) return forward;
  Values results = module.body().results();
  std::vector<OutputName> names = module.output_names();
  Ints positions(sample.inputs.size(), -1);
  for (size_t index = 0; index < sources.size(); ++index) {
    if (!OrThrow(gradients)[index]) continue;
    positions[sources[index].index()] = std::ssize(results);
    results.push_back((*gradients)[index]);
    names.push_back({"gradient_of_" + sources[index].name()});
  }
  module.SetOutputs(results, names);
  OrThrow(Verify(module));
  ++statistics.events["gradients"];
  const auto is_f64 = [](Value source) { return source.dtype() == DType::kF64; };
  if (std::ranges::all_of(sources, is_f64) &&
      SuitsFiniteDifferences(forward.program.module().body().AllOps())) {
    const Tensors values = Evaluate(module, sample.inputs);
    Tensors by_input;
    for (int64_t position : positions)
      by_input.push_back(position < 0 ? Tensor() : values[position]);
    CheckGradient(forward, seed_tensors, by_input, dice, statistics);
  }
  return sample;
}

// Printing them after each pass would be slow.
const PrintOptions kWithoutLargeConstants{.elide_constants_above = 64};

passes::PassHook Watcher() {
  const auto text = std::make_shared<std::string>();
  return {
      .before =
          [=](const passes::Pass&, const Module& module) {
            if (text->empty()) *text = PrintModule(module, kWithoutLargeConstants);
          },
      .after =
          [=](const passes::Pass& pass, const Module& module, const passes::PassOutcome& outcome) {
            const std::string before =
                std::exchange(*text, PrintModule(module, kWithoutLargeConstants));
            Require(outcome.changed || before == *text, "pass ", pass.name,
                    " made a change and reported none");
          }};
}

passes::PassHook Counter(Statistics& statistics) {
  return {.after = [&statistics](const passes::Pass& pass, const Module&,
                                 const passes::PassOutcome& outcome) {
    statistics.passes[pass.name] += outcome.changed ? 1 : 0;
  }};
}

void CheckStoredForms(const Module& module) {
  const std::string text = PrintModule(module, {.locations = false});
  Require(PrintModule(*OrThrow(ParseModule(text))) == text,
          "the text changes when it is read and printed");
  Require(PrintModule(*OrThrow(DeserializeModule(OrThrow(SerializeModule(module))))) == text,
          "the protobuf form changes the program");
}

// Passes that any target may run at any point before its own pipeline's passes of that kind.
Strings FreePasses(passes::PassKind kind, const Target& target) {
  const passes::OptimizeOptions inference = passes::DefaultInferenceOptimizeOptions(target);
  const passes::OptimizeOptions training = passes::DefaultTrainingOptimizeOptions(target);
  std::set<std::string> names = {"EmptyPass", "CleanUpDeadNodes"};
  for (const Strings* list :
       {&inference.program_passes, &inference.graph_passes, &training.graph_passes}) {
    names.insert(list->begin(), list->end());
  }
  Strings free;
  for (const passes::Pass* pass : passes::AllPasses()) {
    const bool forms_groups = Has({"OpFusionPass", "FusionMergePass", "SingleGroupOptimizePass",
                                   "OrderForMemory", "Rematerialize"},
                                  pass->name);
    if (pass->kind == kind && names.contains(pass->name) && !forms_groups && !pass->is_lossy)
      free.push_back(pass->name);
  }
  return free;
}

Tensors RunCompiled(const hlir::Graph& graph, const Sample& sample, const CompileOptions& options) {
  const auto executable = OrThrow(Compile(graph, options));
  const auto context = OrThrow(runtime::Context::Create(executable));
  std::set<std::string> states;
  for (const runtime::State& state : executable->plan().states) states.insert(state.names[0]);
  Tensors inputs;
  for (const Tensor& input : sample.inputs) inputs.push_back(input.Clone());
  Tensors results = OrThrow(executable->AllocateOutputs());
  for (int run = 0; run < (states.empty() ? 1 : kRunsWithState); ++run) {
    for (const Tensor& output : results) std::fill_n(output.data<char>(), output.num_bytes(), 0x55);
    OrThrow(context->Run(inputs, results));
  }
  Require(inputs == sample.inputs, "the run wrote to an input");
  for (const std::string& name : states) results.push_back(OrThrow(context->GetParameter(name)));
  return results;
}

}  // namespace

void Count(const Module& module, Statistics& statistics) {
  std::set<std::string> names;
  int64_t& size = statistics.sizes.emplace_back();
  for (const Op* op : module.body().AllOps()) {
    names.insert(op->def().name());
    size += op->num_operands() > 0 ? 1 : 0;
  }
  for (const std::string& name : names) ++statistics.ops[name];
}

void Write(const Sample& sample, const std::string& stem) {
  const Module& module = sample.program.module();
  NamedTensors inputs;
  for (Value input : module.body().inputs()) inputs[input.name()] = sample.inputs[input.index()];
  OrThrow(WriteFileAtomically(stem + ".frit", PrintModule(module)));
  OrThrow(WriteSafetensors(stem + ".safetensors", inputs));
}

CompileOptions OptionsFor(uint64_t seed, const std::string& key, Statistics& statistics) {
  Dice dice = DiceFor(seed, 1);
  const Target target{key, key == "cpu" && dice.OneIn(2) ? "avx2" : ""};
  const int threads = dice.OneIn(2) ? 1 : 2;
  passes::PipelineOptions flags{.disable_passes =
                                    key == "xpu" ? absl::StrJoin(kQuantisingPasses, ",") : ""};
  for (bool* flag : {&flags.use_op_fusion, &flags.use_custom_call, &flags.use_fill_constant_folding,
                     &flags.use_common_subexpression_elimination, &flags.use_dense_merge_pass,
                     &flags.use_reduce_split_pass}) {
    *flag = !dice.OneIn(12);
  }
  if (dice.OneIn(12))
    flags.custom_call_deny_ops = dice.Pick<std::string>({"matmul", "conv2d", "depthwise_conv2d"});
  // Its own bound is not under test.
  if (dice.OneIn(50))
    flags.check_fusion_accuracy_pass = "rtol=1e30;atol=1e30;equal_nan=true;only_warning=true";
  passes::OptimizeOptions optimize = dice.OneIn(2)
                                         ? passes::DefaultInferenceOptimizeOptions(target, flags)
                                         : passes::DefaultTrainingOptimizeOptions(target, flags);
  if (dice.OneIn(3)) {
    ++statistics.events["random orders of passes"];
    for (const auto& [list, kind] :
         {std::pair(&optimize.program_passes, passes::PassKind::kProgram),
          std::pair(&optimize.graph_passes, passes::PassKind::kGraph)}) {
      const Strings free = FreePasses(kind, target);
      for (int64_t count = dice.Below(8); count > 0; --count)
        list->insert(list->begin(), dice.Pick(free));
    }
  }
  optimize.hooks.push_back(Counter(statistics));
  ++statistics.events[absl::StrCat(key, " ", target.arch.empty() ? "native" : target.arch, ", ",
                                   threads, " threads")];
  // Pools are kept, since starting threads would take most of the time.
  static const std::shared_ptr<runtime::ThreadPool> pools[] = {runtime::SharedThreadPool(1),
                                                               runtime::SharedThreadPool(2)};
  return {.target = target, .pool = pools[threads - 1], .optimize = optimize};
}

Sample Transformed(const Sample& sample, uint64_t seed, const std::string& target,
                   Statistics& statistics) {
  Dice dice = DiceFor(seed, 0);
  Sample changed = TakesGradients(seed) ? WithGradients(sample, dice, statistics) : sample;
  if (target == "xpu" || dice.OneIn(10)) {
    passes::RunPasses(changed.program.module(),
                      target == "xpu" ? kQuantisingPasses : Strings{dice.Pick(kLossyPasses)},
                      {.target = {target, target == "xpu" && dice.OneIn(2) ? "int8" : ""}},
                      {Counter(statistics), Watcher()});
  }
  return changed;
}

Sample Prepare(uint64_t seed, Statistics& statistics) {
  const Flavor flavor{.is_smooth = TakesGradients(seed) && seed % 2 == 0};
  Sample sample = Generate(seed, flavor);
  for (uint64_t retry = 1; !Guard([&] { return Interpret(sample); }).ok(); ++retry) {
    sample = Generate(seed + (retry << 48), flavor);
  }
  Count(sample.program.module(), statistics);
  return sample;
}

std::string FlagsOf(uint64_t seed, const std::string& target) {
  Statistics unused;
  const CompileOptions options = OptionsFor(seed, target, unused);
  const passes::OptimizeOptions& optimize = *options.optimize;
  return absl::StrCat("--target=", target, " --arch=", options.target.arch,
                      " --threads=", options.pool->num_threads(), " --cinn_custom_call_deny_ops=",
                      absl::StrJoin(optimize.custom_call_deny_ops, ""),
                      " --passes=", absl::StrJoin(optimize.program_passes, ","), ",",
                      absl::StrJoin(optimize.graph_passes, ","));
}

std::optional<std::string> Try(const Sample& original, uint64_t seed, const std::string& target,
                               Statistics& statistics) {
  const auto fault = Guard([&]() -> std::optional<std::string> {
    const Sample sample = Transformed(original, seed, target, statistics);
    const absl::StatusOr<Tensors> expected = Guard([&] { return Interpret(sample); });
    // Rounding may take an index out of range, or a smaller program may fail by itself.
    if (!expected.ok()) {
      ++statistics.events["programs that failed in the interpreter, and were passed over"];
      return std::nullopt;
    }
    CompileOptions options = OptionsFor(seed, target, statistics);
    options.optimize->hooks.push_back(Watcher());
    CheckStoredForms(sample.program.module());
    const hlir::Graph graph =
        OrThrow(passes::Optimize(sample.program, {}, options.target, *options.optimize));
    CheckStoredForms(graph.module());
    const absl::StatusOr<Tensors> actual =
        Guard([&] { return RunCompiled(graph, sample, options); });
    if (!actual.ok() && MayFailByRounding(sample)) return std::nullopt;
    ++statistics.compared;
    return FindFault(sample, *expected, OrThrow(actual), target);
  });
  return fault.ok() ? *fault : std::string(fault.status().message());
}

}  // namespace frit::fuzz
