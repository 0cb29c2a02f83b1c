#include "frit/compiler/check/checker.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "frit/backends/reference_kernel.h"
#include "frit/compiler/plan/lowering.h"
#include "frit/hlir/for_each_shape.h"
#include "frit/ir/error.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/runtime/context.h"

namespace frit::compiler {
namespace {

template <typename... Parts>
[[noreturn]] void Diverge(std::string_view stage, const Parts&... parts) {
  Throw(absl::StatusCode::kInternal, absl::StrCat(stage, " diverges: ", parts...));
}

std::string OutputLabel(std::string_view name) { return absl::StrCat("output '", name, "'"); }
std::string ParameterLabel(std::string_view name) { return absl::StrCat("parameter '", name, "'"); }

// Watches an evaluation, to find the tolerance of each of the body's results.
class ResultTolerances {
 public:
  ResultTolerances(const Module& module, const CheckOptions& options)
      : base_(ToleranceFor(module)) {
    base_.rtol = options.rtol;
    base_.atol = options.atol;
    for (Value result : module.body().results()) {
      for (Value term : sums_.emplace_back(SummedTermsOf(result)).terms) {
        sums_with_[term].push_back(sums_.size() - 1);
      }
      counts_.push_back(result.num_elements());
    }
    scales_.resize(sums_.size());
  }

  void Observe(const Values& values, const Tensors& tensors) {
    for (Value value : values) {
      const auto found = sums_with_.find(value);
      if (found == sums_with_.end()) continue;
      for (size_t sum : found->second) {
        scales_[sum] =
            std::max(scales_[sum], sums_[sum].ScaleOf(tensors[value.index()], counts_[sum]));
      }
    }
  }
  auto Observer() {
    return [this](const Op& op, const Tensors& results) { Observe(op.results(), results); };
  }

  const Tolerance& base() const { return base_; }
  Tolerance Of(size_t result) const {
    Tolerance tolerance = base_;
    tolerance.least_scale = scales_[result];
    return tolerance;
  }

 private:
  Tolerance base_;
  std::vector<SummedTerms> sums_;
  absl::flat_hash_map<Value, std::vector<size_t>> sums_with_;
  Ints counts_;
  Floats scales_;
};

// A bound that the user gave is never loosened.
bool HasExplicitBound(const CheckOptions& options) { return options.rtol || options.atol; }

// Whose results the kernels after a checked one read.
enum class PassesOn : uint8_t { kOwnResults, kReferenceResults };

// Runs a kernel and compares its results with the reference. Its buffers are the group's inputs,
// followed by the kernel's own.
class CheckedKernel : public runtime::Kernel {
 public:
  // `plain` is the kernel's group with no symbolic size.
  CheckedKernel(const GroupKernel& kernel, const hlir::Group& plain, const CheckOptions& options,
                PassesOn passes_on)
      : kernel_(kernel.built.kernel),
        reference_(plain),
        tolerances_(reference_.module(), options),
        allows_for_rounding_(!HasExplicitBound(options)),
        passes_on_(passes_on) {
    const hlir::BuiltKernel& built = kernel.built;
    stage_ = absl::StrCat("kernel ", kernel.name);
    const size_t first_write = built.reads.size() + built.constants.size();
    for (Value output : kernel.group.outputs) {
      const size_t write = std::ranges::find(built.writes, output) - built.writes.begin();
      const std::string name = output.name().empty() ? "the result" : "%" + output.name();
      outputs_.push_back(
          {first_write + write, absl::StrCat(name, " of ", output.producer()->Describe())});
    }
  }

  int64_t scratch_bytes() const override { return kernel_->scratch_bytes(); }

  void Run(const runtime::Launch& launch) const override {
    const Block& body = reference_.module().body();
    std::optional<backends::ReferenceKernel::Arguments> arguments = reference_.ArgumentsOf(launch);
    if (!arguments) return;
    ResultTolerances tolerances = tolerances_;
    tolerances.Observe(body.inputs(), arguments->inputs);
    arguments->state.observer = tolerances.Observer();
    const Tensors expected = EvaluateBlock(body, arguments->inputs, arguments->state);

    runtime::Launch inner = launch;
    inner.buffers += body.inputs().size();
    kernel_->Run(inner);
    for (size_t index = 0; index < expected.size(); ++index) {
      if (expected[index].num_elements() == 0) continue;
      const auto& [buffer, label] = outputs_[index];
      const Tensor actual =
          backends::CopyToHost(expected[index].type(), inner.buffers[buffer], launch.stream);
      const Tolerance tolerance = tolerances.Of(index);
      std::optional<std::string> mismatch = FindMismatch(actual, expected[index], tolerance);
      if (mismatch && allows_for_rounding_) {
        const Tensor allowed = AllowingForRounding(
            body, arguments->inputs, arguments->state.random_counter, index, actual, tolerance);
        mismatch = FindMismatch(actual, allowed, tolerance);
      }
      if (mismatch) Diverge(stage_, "in ", label, ", ", *mismatch);
      if (passes_on_ == PassesOn::kOwnResults) continue;
      launch.stream.CopyToDevice(inner.buffers[buffer], expected[index].data(), actual.num_bytes());
      launch.stream.Wait();
    }
  }

 private:
  struct Output {
    size_t buffer;
    std::string label;
  };

  std::shared_ptr<const runtime::Kernel> kernel_;
  backends::ReferenceKernel reference_;
  ResultTolerances tolerances_;
  bool allows_for_rounding_;
  PassesOn passes_on_;
  std::string stage_;
  std::vector<Output> outputs_;
};

GroupKernels Instrumented(const BuiltGraph& built, const CheckOptions& options,
                          PassesOn passes_on) {
  GroupKernels kernels = built.kernels();
  const SizeValues hints(built.module().symbols().hints());
  for (auto& [first_op, kernel] : kernels) {
    const Values& inputs = kernel.group.inputs;
    const auto check = [&, &kernel = kernel](const hlir::Group& plain) -> hlir::BuiltKernel {
      return {std::make_shared<CheckedKernel>(kernel, plain, options, passes_on)};
    };
    kernel.built.kernel = hlir::BuildAtSizes(kernel.group, hints, check).kernel;
    kernel.built.reads.insert(kernel.built.reads.begin(), inputs.begin(), inputs.end());
    // Each kernel gets separate memory to write. The run of the whole executable tests its updates
    // in place.
    kernel.built.overwrites.clear();
    kernel.built.checks_before_writing = false;
    kernel.is_replayable = false;
  }
  return kernels;
}

// The same computation may be written with fewer ops, or with a sum that is plainer to see.
Tolerance Wider(Tolerance a, const Tolerance& b) {
  if (ByteWidth(b.precision) < ByteWidth(a.precision)) a.precision = b.precision;
  a.reduction_length = std::max(a.reduction_length, b.reduction_length);
  a.num_ops = std::max(a.num_ops, b.num_ops);
  a.least_scale = std::max(a.least_scale, b.least_scale);
  return a;
}

}  // namespace

Checker::Checker(const Module& original, CheckOptions options) : options_(std::move(options)) {
  inputs_ = options_.inputs ? runtime::OrderInputs(InputPorts(original), *options_.inputs)
                            : SeededInputs(*AtHints(original));
  exact_ = expected_ = Evaluate(original);
}

Checker::Results Checker::Evaluate(const Module& module) const {
  if (module.has_symbols()) return Evaluate(*AtHints(module));
  ResultTolerances tolerances(module, options_);
  EvaluationState state{.observer = tolerances.Observer(), .evaluator = std::ref(known_)};
  const Tensors outputs = frit::Evaluate(module, inputs_, state);
  tolerances.Observe(module.body().inputs(), inputs_);
  Results results;
  for (size_t index = 0; index < outputs.size(); ++index) {
    results[OutputLabel(module.output_names()[index].name)] = {outputs[index],
                                                               tolerances.Of(index)};
  }
  for (const auto& [name, value] : state.parameters) {
    results[ParameterLabel(name)] = {value, tolerances.base()};
  }
  return results;
}

Checker::Results Checker::EvaluateAligned(const Module& module) const {
  EvaluationState state;
  const Tensors outputs = aligner_->Evaluate(module, inputs_, state);
  Results results;
  for (size_t index = 0; index < outputs.size(); ++index) {
    results[OutputLabel(module.output_names()[index].name)] = {outputs[index]};
  }
  for (const auto& [name, value] : state.parameters) results[ParameterLabel(name)] = {value};
  return results;
}

std::optional<std::string> Checker::FindDifference(const Results& actual, const Results& expected) {
  for (const auto& [label, wanted] : expected) {
    const auto found = actual.find(label);
    if (found == actual.end()) return absl::StrCat(label, " is gone");
    if (const auto mismatch = FindMismatch(found->second.value, wanted.value, wanted.tolerance)) {
      return absl::StrCat("in ", label, ", ", *mismatch);
    }
  }
  for (const auto& [label, result] : actual) {
    if (!expected.contains(label)) return absl::StrCat(label, " is written, and was not before");
  }
  return std::nullopt;
}

bool Checker::NeedsCloserLook(const Results& actual) const {
  return !HasExplicitBound(options_) && FindDifference(actual, expected_);
}

void Checker::Compare(std::string_view stage, const Results& actual, const Results& expected,
                      bool is_magnified) const {
  if (const auto difference = FindDifference(actual, expected)) Diverge(stage, *difference);
  if (!options_.on_agreement) return;
  options_.on_agreement(
      absl::StrCat(stage, is_magnified ? ", but for rounding that the model magnifies" : ""));
}

passes::PassHook Checker::Hook() {
  const auto before = [this](const passes::Pass& pass, const Module& module) {
    if (pass.is_lossy) {
      meter_.emplace(module, inputs_);
    } else {
      aligner_.emplace(module);
    }
  };
  const auto after = [this](const passes::Pass& pass, const Module& module,
                            const passes::PassOutcome& outcome) {
    if (pass.is_lossy) {
      for (const Approximation& found : std::exchange(meter_, {})->Measure(module)) {
        if (options_.on_approximation) options_.on_approximation(found);
      }
    }
    if (!outcome.changed) return;
    pass.is_lossy ? CheckLossyPass(pass.name, module) : CheckPass(pass.name, module);
  };
  return {before, after};
}

Checker::Results Checker::EvaluateAfter(std::string_view stage, const Module& module) const {
  absl::StatusOr<Results> results = Guard([&] { return Evaluate(module); });
  if (!results.ok()) Diverge(stage, "the program now fails: ", results.status().message());
  return *std::move(results);
}

void Checker::CheckPass(std::string_view pass, const Module& module) {
  const std::string stage = absl::StrCat("pass ", pass);
  const Results actual = EvaluateAfter(stage, module);
  const bool is_magnified = NeedsCloserLook(actual);
  Compare(stage, is_magnified ? EvaluateAligned(module) : actual, expected_, is_magnified);
  for (auto& [label, expected] : expected_) {
    const Result& result = actual.at(label);
    expected = {result.value, Wider(expected.tolerance, result.tolerance)};
  }
}

void Checker::CheckLossyPass(std::string_view pass, const Module& module) {
  const std::string stage = absl::StrCat("pass ", pass);
  const Results actual = EvaluateAfter(stage, module);
  for (auto& [label, expected] : expected_) {
    if (!actual.contains(label) || !IsFloat(expected.value.dtype())) continue;
    const Tensor& exact = exact_.at(label).value;
    const double error = RelativeError(actual.at(label).value, exact);
    if (options_.on_approximation) options_.on_approximation({label, error, /*is_output=*/true});
    if (HasExplicitBound(options_) || !std::isfinite(error)) continue;
    // A last bit that a later stage changes can flip a rounding, and those flips spread until the
    // two runs are as far from each other as each is from the exact one.
    expected.tolerance.noise = 3 * error * LargestFiniteMagnitude(exact);
  }
  Compare(stage, actual, expected_);
  for (auto& [label, expected] : expected_) expected.value = actual.at(label).value;
}

void Checker::CheckKernels(const BuiltGraph& built) const {
  const auto link = [&](const GroupKernels& kernels) {
    return built.Link(built.PlanWith(kernels));
  };
  constexpr std::string_view kStage = "the run kernel by kernel";
  const auto run_checked = [&](PassesOn passes_on) {
    return Run(kStage, link(Instrumented(built, options_, passes_on)));
  };
  const Results actual = run_checked(PassesOn::kOwnResults);
  // Each kernel is right by itself. If the outputs still differ, the kernels run again on the
  // reference's values: a difference that remains then is in the plan, and not from rounding.
  const bool is_magnified = NeedsCloserLook(actual);
  Compare(kStage, is_magnified ? run_checked(PassesOn::kReferenceResults) : actual, expected_,
          is_magnified);
  Results expected = expected_;
  if (is_magnified) {
    for (auto& [label, result] : expected) result.value = actual.at(label).value;
  }
  Compare("the executable", Run("the executable", link(built.kernels())), expected);
}

Checker::Results Checker::Run(std::string_view stage,
                              const std::shared_ptr<const runtime::Executable>& executable) const {
  const auto context = OrThrow(runtime::Context::Create(executable));
  const Tensors outputs = OrThrow(executable->AllocateOutputs());
  const absl::Status status = context->Run(inputs_, outputs);
  // An instrumented kernel has named itself.
  if (absl::IsInternal(status)) OrThrow(status);
  if (!status.ok()) Diverge(stage, "the run fails: ", status.message());
  Results actual;
  for (size_t index = 0; index < outputs.size(); ++index) {
    actual[OutputLabel(executable->outputs()[index].name)] = {outputs[index]};
  }
  for (const runtime::State& state : executable->plan().states) {
    actual[ParameterLabel(state.names[0])] = {OrThrow(context->GetParameter(state.names[0]))};
  }
  return actual;
}

}  // namespace frit::compiler
