// Whole training steps on every target, against the reference interpreter.

#include <random>

#include "frit/frontend/builder.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/tests/targets.h"
#include "frit/training/trainer.h"

namespace frit {
namespace {

constexpr int64_t kClasses = 7;

class Models {
 public:
  frontend::Program Mlp() {
    return Classify(b_.Relu(Linear(b_.Input("x", {DType::kF32, {6, 10}}), 19)));
  }

  frontend::Program MlpOfAnyBatch() {
    const Value x = b_.Input("x", {DType::kF32, {b_.Symbol({"batch", 6}), 10}});
    return Classify(b_.Relu(Linear(x, 19)));
  }

  frontend::Program Gpt() {
    Value x = b_.Call(
        "aten.embedding.default",
        {{"weight", Weight({kClasses, 8})}, {"indices", b_.Input("x", {DType::kI64, {2, 5}})}});
    const Value normal =
        b_.Call("aten.layer_norm.default",
                {{"input", x}, {"normalized_shape", Shape{8}}, {"weight", Weight({8})}});
    const auto heads = [&] {
      return b_.Permute(b_.Reshape(Linear(normal, 8), {2, 5, 2, 4}), {0, 2, 1, 3});
    };
    const Value mixed =
        b_.Call("aten.scaled_dot_product_attention.default",
                {{"query", heads()}, {"key", heads()}, {"value", heads()}, {"is_causal", true}});
    x = b_.Add(x, b_.Reshape(b_.Permute(mixed, {0, 2, 1, 3}), {2, 5, 8}));
    return Classify(b_.Reshape(b_.Call("aten.gelu.default", {{"self", Linear(x, 12)}}), {10, 12}));
  }

  frontend::Program ResNet() {
    const Value stem = b_.Relu(Convolve(b_.Input("x", {DType::kF32, {3, 3, 12, 12}}), 2));
    const Value x = b_.Call("aten.max_pool2d.default", {{"self", stem},
                                                        {"kernel_size", Ints{3, 3}},
                                                        {"stride", Ints{2, 2}},
                                                        {"padding", Ints{1, 1}}});
    return Classify(b_.Sum(b_.Relu(b_.Add(x, Convolve(x, 1))), {2, 3}));
  }

  frontend::Program Recurrent() {
    const Value x = b_.Input("x", {DType::kF32, {4, 3, 5}});
    const Value start = Weight({1, 3, 6});
    const Values weights = {Weight({18, 5}), Weight({18, 6}), Weight({18}), Weight({18})};
    return Classify(b_.Sum(b_.CallTuple("aten.gru.input", {{"input", x},
                                                           {"hx", start},
                                                           {"params", weights},
                                                           {"has_biases", true},
                                                           {"num_layers", 1},
                                                           {"dropout", 0},
                                                           {"train", true},
                                                           {"bidirectional", false},
                                                           {"batch_first", false}})[0],
                           {0}));
  }

 private:
  Value Weight(const Shape& shape) {
    Tensor weight({DType::kF32, shape});
    std::generate_n(weight.data<float>(), weight.num_elements(),
                    [&] { return std::uniform_real_distribution<float>(-0.4f, 0.4f)(random_); });
    return b_.Parameter(absl::StrCat("weight", num_weights_++), weight);
  }

  Value Linear(Value x, int64_t width) {
    const Value weight = Weight({width, x.size(-1)});
    return b_.Linear(x, weight, Weight({width}));
  }

  Value Convolve(Value x, int64_t stride) {
    x = b_.Conv2d(x, Weight({8, x.size(1), 3, 3}), {}, {stride, stride}, {1, 1});
    return b_.CallTuple("aten._native_batch_norm_legit.no_stats", {{"input", x},
                                                                   {"weight", Weight({8})},
                                                                   {"bias", Weight({8})},
                                                                   {"training", true},
                                                                   {"momentum", 0.1},
                                                                   {"eps", 1e-5}})[0];
  }

  frontend::Program Classify(Value features) {
    const Value labels = b_.Input("labels", {DType::kI64, Sizes{features.dim(0)}});
    return OrThrow(b_.Build({b_.Call("aten.cross_entropy_loss.default",
                                     {{"self", Linear(features, kClasses)}, {"target", labels}})}));
  }

  frontend::Builder b_;
  std::mt19937 random_;
  int num_weights_ = 0;
};

class TrainingStepTest : public TargetTest {
 protected:
  void Start(frontend::Program (Models::*model)(), training::Precision precision = {}) {
    const auto step = [&](training::Precision each) {
      return OrThrow(training::BuildTrainingStep((Models().*model)(), {.precision = each}));
    };
    reference_ = step(training::Precision::kF32);
    const Target target{GetParam()};
    context_ = OrThrow(runtime::Context::Create(OrThrow(
        Compile(step(precision),
                {.target = target, .optimize = passes::DefaultTrainingOptimizeOptions(target)}))));
    loss_ = OrThrow(context_->executable().AllocateOutputs());
    std::mt19937 random;
    for (const runtime::Port& port : context_->executable().inputs()) {
      std::vector<double> values(port.type.num_elements());
      for (double& value : values) {
        value = IsFloat(port.type.dtype) ? std::normal_distribution()(random)
                                         : static_cast<double>(random() % kClasses);
      }
      inputs_.push_back(Tensor::FromDoubles(port.type, values));
    }
    inputs_.back().Set(0, 0.01);
  }

  void ExpectTheReferencesLosses(int steps, double tolerance = 1e-4) {
    for (int step = 0; step < steps; ++step) {
      const double expected = Evaluate(reference_.module(), inputs_, state_)[0].Get(0).AsDouble();
      OrThrow(context_->Run(inputs_, loss_));
      EXPECT_NEAR(loss_[0].Get(0).AsDouble(), expected, tolerance * expected) << "step " << step;
    }
  }

  Tensors States() {
    Tensors values;
    for (const runtime::State& state : context_->executable().plan().states)
      values.push_back(OrThrow(context_->GetParameter(state.names[0])));
    return values;
  }

  void ExpectToFailAndChangeNothing(Scalar first_element, std::string_view message) {
    const Tensors before = States();
    const Scalar good = inputs_[0].Get(0);
    inputs_[0].Set(0, first_element);
    ExpectError(context_->Run(inputs_, loss_), message);
    EXPECT_EQ(States(), before);
    inputs_[0].Set(0, good);
  }

  // On the CPU, every weight of a product and both of its moments.
  void ExpectUpdatesInPlace() {
    if (GetParam() != "cpu") return;
    const runtime::Plan& plan = context_->executable().plan();
    for (const runtime::Step& step : plan.steps) {
      for (const runtime::Range& write : step.writes) {
        const runtime::Buffer& buffer = plan.buffers[write.buffer];
        if (buffer.kind != runtime::Buffer::kNextState) continue;
        const runtime::State& state = plan.states[buffer.index];
        EXPECT_LT(state.initial_value.type().rank(), 2) << state.names[0] << " by " << step.name;
      }
    }
  }

  frontend::Program reference_;
  EvaluationState state_;
  std::unique_ptr<runtime::Context> context_;
  Tensors inputs_;
  Tensors loss_;
};

TEST_P(TrainingStepTest, Mlp) {
  Start(&Models::Mlp);
  ExpectUpdatesInPlace();
  ExpectTheReferencesLosses(3);
  ExpectToFailAndChangeNothing(NAN, "the loss is not finite");
  ExpectTheReferencesLosses(2);
}

TEST_P(TrainingStepTest, Gpt) {
  Start(&Models::Gpt);
  ExpectUpdatesInPlace();
  ExpectTheReferencesLosses(3);
  ExpectToFailAndChangeNothing(kClasses, "out of range");
  ExpectTheReferencesLosses(2);
}

TEST_P(TrainingStepTest, ResNet) {
  Start(&Models::ResNet);
  ExpectUpdatesInPlace();
  ExpectTheReferencesLosses(4);
}

TEST_P(TrainingStepTest, ATrainerKeepsOneStateForEveryBatchSize) {
  const auto trainer = OrThrow(
      training::Trainer::Create(Models().MlpOfAnyBatch(), {}, {.target = Target{GetParam()}}));
  reference_ = OrThrow(training::BuildTrainingStep(Models().MlpOfAnyBatch(), {}));
  for (const int64_t rows : {6, 1, 37, 10, 6}) {
    Tensors inputs = {Tensor({DType::kF32, {rows, 10}}), Tensor({DType::kI64, {rows}}),
                      Tensor::Full({DType::kF64, {}}, 0.01)};
    for (int64_t i = 0; i < rows * 10; ++i) inputs[0].Set(i, i * i % 7 - 3);
    for (int64_t i = 0; i < rows; ++i) inputs[1].Set(i, i % kClasses);
    const double expected = Evaluate(reference_.module(), inputs, state_)[0].Get(0).AsDouble();
    EXPECT_NEAR(OrThrow(trainer->Step(std::span(inputs).first(2), 0.01)), expected,
                1e-4 * expected);
  }
  EXPECT_EQ(trainer->compilations(), GetParam() == "recording" || GetParam() == "xpu" ? 4 : 1);
}

TEST_P(TrainingStepTest, Recurrent) {
  Start(&Models::Recurrent);
  ExpectUpdatesInPlace();
  ExpectTheReferencesLosses(3);
}

TEST_P(TrainingStepTest, Bf16TracksF32) {
  Start(&Models::Mlp, training::Precision::kBf16);
  // bf16 keeps 8 bits.
  ExpectTheReferencesLosses(10, 1.0 / 64);
}

// The update comes first here, and the run can still fail after it.
TEST_P(TrainingStepTest, AnIndexThatWasNotCheckedYetKeepsTheOldState) {
  for (const std::string_view read : {"%r = gather(x=%t, indices=[%i], axes=[0])",
                                      "%r = scatter(x=%t, indices=[%i], axes=[0], updates=%u)"}) {
    const auto context = NewContext(absl::StrCat(R"(
      graph(%i: i64[2], %big: f32[9], %u: f32[2]):
        %w = parameter(names=["w"], value=f32[3]{1, 2, 3})
        %early = gather(x=%big, indices=[%i], axes=[0])
        %next = elementwise_add(x=%w, y=%w)
        assign(parameter=%w, value=%next)
        %t = cumsum(x=%next, axis=0)
        )",
                                                 read, " return (%early, %r)"));
    const auto run = context->Run({{"i", Tensor::FromInts({DType::kI64, {2}}, {0, 5})},
                                   {"big", Tensor::Full({DType::kF32, {9}}, 0)},
                                   {"u", Tensor::Full({DType::kF32, {2}}, 0)}});
    ExpectError(run.status(), "out of range");
    EXPECT_EQ(OrThrow(context->GetParameter("w")).ToDoubles(), (std::vector<double>{1, 2, 3}));
  }
}

TEST_P(TrainingStepTest, AnUpdateThatReadsOtherElementsSeesTheOldOnes) {
  const auto context = NewContext(R"(
    graph():
      %w = parameter(names=["w"], value=f32[2,2]{1, 2, 3, 4})
      %t = transpose(x=%w, axes=[1,0])
      %next = subtract(x=%w, y=%t)
      assign(parameter=%w, value=%next)
      return ())");
  OrThrow(context->Run(NamedTensors()));
  EXPECT_EQ(OrThrow(context->GetParameter("w")).ToDoubles(), (std::vector<double>{0, -1, 1, 0}));
}

INSTANTIATE_TEST_SUITE_P(, TrainingStepTest, EveryTarget(), TargetName);

}  // namespace
}  // namespace frit
