#include "frit/tests/fuzz/shape_trial.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "frit/compiler/create_model.h"
#include "frit/frontend/autodiff/autodiff.h"
#include "frit/ir/error.h"
#include "frit/tests/fuzz/oracle.h"
#include "frit/tests/fuzz/recipe.h"

namespace frit::fuzz {
namespace {

constexpr int kLaterShapes = 4;

Ints AnyShape(Dice& dice) {
  Ints shape(std::size(kMarkedSizes));
  do {
    for (int64_t& size : shape) {
      size = dice.OneIn(3) ? dice.Pick<int64_t>({4, 8, 16, 17, 31, 32, 37, 64, 67})
                           : dice.Pick<int64_t>({1, 1, 2, 3, 5, 7, 11, 13});
    }
  } while (NumElements(shape) > 3000);
  return shape;
}

// The first shapes are those that most tempt a compiler to specialise. Some may not be valid.
std::vector<Ints> ShapesToTry(Dice& dice) {
  std::vector<Ints> shapes;
  if (dice.OneIn(3)) shapes.emplace_back(std::size(kMarkedSizes), 1);
  if (dice.OneIn(2))
    shapes.emplace_back(std::size(kMarkedSizes), dice.Pick<int64_t>({2, 4, 5, 8, 16}));
  if (dice.OneIn(2)) shapes.push_back(AnyShape(dice));
  shapes.emplace_back(std::begin(kMarkedSizes), std::end(kMarkedSizes));
  for (int count = 0; count < kLaterShapes; ++count) shapes.push_back(AnyShape(dice));
  if (dice.OneIn(2)) {
    // An empty axis gets a compilation of its own. The first must still serve afterwards.
    Ints& empty = shapes.emplace_back(AnyShape(dice));
    empty[dice.Below(std::ssize(empty))] = 0;
    shapes.push_back(shapes[0]);
  }
  return shapes;
}

// Adds the gradients of half the outputs' sum of squares. Each float input has one at every shape.
frontend::Program WithGradients(frontend::Program program) {
  Module& module = program.module();
  Values results = module.body().results();
  std::vector<OutputName> names = module.output_names();
  Values outputs = results;
  Values sources = module.body().inputs();
  for (Values* list : {&outputs, &sources}) {
    std::erase_if(*list, [](Value value) { return !IsFloat(value.dtype()); });
  }
  if (outputs.empty() || sources.empty()) return program;
  const Values gradients = frontend::Differentiate(outputs, outputs, sources);
  for (size_t index = 0; index < sources.size(); ++index) {
    const Value source = sources[index];
    results.push_back(gradients[index] ? gradients[index]
                                       : Fill(module, source.sizes(), 0, source.dtype()));
    names.push_back({"gradient_of_" + source.name()});
  }
  module.SetOutputs(std::move(results), std::move(names));
  return program;
}

class ShapeTrial {
 public:
  ShapeTrial(uint64_t seed, const CompileOptions& options, Statistics& statistics)
      : recipe_(seed, /*is_smooth=*/TakesGradients(seed)),
        dice_(~seed),
        options_(options),
        statistics_(statistics) {
    const Ints marks(std::begin(kMarkedSizes), std::end(kMarkedSizes));
    const frontend::Program program = recipe_.WithPlainSizes(marks);
    Count(program.module(), statistics);
    statistics.ops_left_out += std::ssize(recipe_.ops_left_out());
    takes_gradients_ = TakesGradients(seed) && Guard([&] { return WithGradients(program); }).ok();
    for (Value input : program.module().body().inputs()) input_names_.push_back(input.name());
  }

  std::optional<std::string> Run(const std::string& stem) {
    for (const Ints& shape : ShapesToTry(dice_)) {
      const absl::StatusOr<Tensors> inputs = Guard([&] { return recipe_.InputsFor(shape, dice_); });
      if (!inputs.ok()) continue;
      const auto fault = Guard([&] { return TryShape(shape, *inputs); });
      if (fault.ok() && !*fault) continue;
      if (!stem.empty()) Write({Build(first_shape_, /*is_symbolic=*/true), *inputs}, stem);
      return absl::StrCat("at ", ToString(shape), ", after a start at ", ToString(first_shape_),
                          ", ", fault.ok() ? **fault : std::string(fault.status().message()));
    }
    return std::nullopt;
  }

 private:
  frontend::Program Build(const Ints& shape, bool is_symbolic) const {
    frontend::Program program =
        is_symbolic ? recipe_.WithSymbols(shape) : recipe_.WithPlainSizes(shape);
    return takes_gradients_ ? WithGradients(std::move(program)) : std::move(program);
  }

  void Start(const Ints& shape) {
    first_shape_ = shape;
    const auto load = [this](const frontend::LoadOptions& load_options) {
      const auto given = load_options.input_types.find(input_names_[0]);
      const bool is_given = given != load_options.input_types.end();
      return Guard([&] {
        return Build(is_given ? given->second.shape : first_shape_, load_options.symbolic);
      });
    };
    session_.emplace(OrThrow(CreateModel({ModelEntry{.load = load, .input_names = input_names_}},
                                         {.compile = options_})));
  }

  // As `Interpret` gives them. One session serves every shape, so its state is first put back.
  Tensors RunCompiled(const Tensors& given) {
    Tensors inputs;
    for (const Tensor& input : given) inputs.push_back(input.Clone());
    const runtime::Executable* executable = OrThrow(session_->Bind(inputs));
    std::set<std::string> states;
    for (const runtime::State& state : executable->plan().states) {
      states.insert(state.names[0]);
      OrThrow(session_->SetParameter(state.names[0], state.initial_value));
    }
    session_->set_random_counter(0);
    Tensors results = OrThrow(executable->AllocateOutputs());
    for (int run = 0; run < (states.empty() ? 1 : kRunsWithState); ++run) {
      for (const Tensor& output : results)
        std::fill_n(output.data<char>(), output.num_bytes(), 0x55);
      OrThrow(session_->Run(inputs, results));
    }
    Require(inputs == given, "the run wrote to an input");
    for (const std::string& name : states) results.push_back(OrThrow(session_->GetParameter(name)));
    return results;
  }

  std::optional<std::string> TryShape(const Ints& shape, const Tensors& inputs) {
    absl::StatusOr<frontend::Program> plain =
        Guard([&] { return Build(shape, /*is_symbolic=*/false); });
    if (!plain.ok()) {
      if (!session_) return std::nullopt;
      ++statistics_.events["shapes that the program does not admit, and the model refused"];
      if (!session_->Bind(inputs).ok()) return std::nullopt;
      return absl::StrCat("the model takes a shape that it should refuse: ",
                          plain.status().message());
    }
    const Sample sample{*std::move(plain), inputs};
    if (!std::ranges::all_of(sample.program.module().body().AllOps(),
                             [](const Op* op) { return IsCheap(*op); })) {
      return std::nullopt;
    }
    const absl::StatusOr<Tensors> expected = Guard([&] { return Interpret(sample); });
    if (!expected.ok()) {
      ++statistics_.events["shapes that failed in the interpreter, and were passed over"];
      return std::nullopt;
    }
    const bool is_first = !session_;
    if (is_first) Start(shape);
    const absl::StatusOr<Tensors> actual = Guard([&] { return RunCompiled(inputs); });
    if (!actual.ok() && session_->Bind(inputs).ok() && MayFailByRounding(sample))
      return std::nullopt;
    statistics_.compared += is_first ? 1 : 0;
    if (Contains(shape, 0)) {
      ++statistics_.events["runs with an empty axis"];
      has_run_empty_ = true;
    } else if (shape != first_shape_ && !has_run_empty_) {
      ++statistics_.later_runs;
      statistics_.runs_on_first_compilation += session_->model().compilations() == 1 ? 1 : 0;
    }
    return FindFault(sample, *expected, OrThrow(actual), options_.target.key);
  }

  const Recipe recipe_;
  Dice dice_;
  const CompileOptions& options_;
  Statistics& statistics_;
  bool takes_gradients_ = false;
  bool has_run_empty_ = false;
  Strings input_names_;
  Ints first_shape_;
  std::optional<Session> session_;
};

}  // namespace

std::optional<std::string> TryAtManyShapes(uint64_t seed, const CompileOptions& options,
                                           Statistics& statistics, const std::string& folder) {
  const auto fault = Guard([&] {
    return ShapeTrial(seed, options, statistics)
        .Run(folder.empty() ? "" : absl::StrCat(folder, "/", seed));
  });
  return fault.ok() ? *fault : std::string(fault.status().message());
}

}  // namespace frit::fuzz
