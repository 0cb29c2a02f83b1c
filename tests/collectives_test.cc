// Collectives and data-parallel steps on each target. They hold for any number of ranks, and
// tests/training/ranks_test.py runs them under mpirun.

#include <algorithm>
#include <cmath>

#include "absl/strings/substitute.h"
#include "frit/tests/targets.h"
#include "frit/training/ranks.h"
#include "frit/training/trainer.h"

namespace frit {
namespace {

using training::Trainer;

class Collectives : public TargetTest {
 protected:
  static Tensor Of(const TensorType& type, double (*element)(int64_t), int64_t first = 0) {
    Tensor tensor(type);
    for (int64_t index = 0; index < type.num_elements(); ++index)
      tensor.Set(index, Scalar(element(first + index)).CastTo(type.dtype));
    return tensor;
  }

  // The batch has `rows` of the examples from `first` on.
  static NamedTensors Batch(int64_t first, int64_t rows) {
    return {{"x", Of(
                      {DType::kF32, {rows, 5}}, [](int64_t i) { return std::sin(i); }, 5 * first)},
            {"labels",
             Of({DType::kI64, {rows}}, [](int64_t i) -> double { return i % 3 == 1; }, first)}};
  }

  static std::unique_ptr<Trainer> NewTrainer(int64_t rows, training::TrainingOptions options) {
    frontend::Program program;
    Module& module = program.module();
    const auto weight = [&](const std::string& name, const Shape& shape) {
      return Parameter(module, {name},
                       Of({DType::kF32, shape}, [](int64_t i) { return std::cos(3 * i); }), true);
    };
    const Value x = module.body().AddInput({DType::kF32, {rows, 5}}, "x");
    const Value hidden = Tanh(Matmul(x, weight("first", {5, 7})) + weight("bias", {7}));
    module.SetOutputs({Matmul(hidden, weight("second", {7, 3}))}, {{"scores"}});
    options.max_gradient_norm = 0.1;
    options.loss = training::Loss::kCrossEntropy;
    return OrThrow(Trainer::Create(std::move(program), options, {.target = {GetParam()}}));
  }

  const training::Rank rank_ = OrThrow(training::JoinRanks());
};

TEST_P(Collectives, GiveEachRankItsPart) {
  const auto [number, count] = rank_;
  for (const DType dtype : {DType::kF32, DType::kF64, DType::kI32, DType::kI64}) {
    const auto context = NewContext(absl::Substitute(R"(graph(%x: $0[$1,3]):
        %twice = elementwise_add(x=%x, y=%x)
        %sum = all_reduce(x=%twice, ranks=$1)
        %row = reduce_scatter(x=%twice, ranks=$1)
        %all = all_gather(x=%row, ranks=$1)
        %last = broadcast(x=%twice, ranks=$1, root=$2)
        %half = subtract(x=%last, y=%x)
        return (%sum, %row, %all, %half))",
                                                     DTypeName(dtype), count, count - 1));
    const Tensor x = Of(
        {dtype, {count, 3}}, [](int64_t i) { return static_cast<double>(i); },
        int64_t{100} * number);
    // A GPU records its kernels in the second run.
    for (int run = 0; run < 3; ++run) {
      const NamedTensors got = OrThrow(context->Run({{"x", x}}));
      for (int index = 0; index < 3 * count; ++index) {
        const int sum = 2 * count * index + 100 * count * (count - 1);
        EXPECT_EQ(got.at("sum").Get(index).AsInt(), sum);
        EXPECT_EQ(got.at("all").Get(index).AsInt(), sum);
        EXPECT_EQ(got.at("half").Get(index).AsInt(), index + 200 * (count - 1) - 100 * number);
        if (index / 3 != number) continue;
        EXPECT_EQ(got.at("row").Get(index % 3).AsInt(), sum);
      }
    }
  }
}

TEST_P(Collectives, RefuseAnotherNumberOfRanks) {
  const auto context =
      NewContext("graph(%x: f32[2]):\n %y = all_reduce(x=%x, ranks=9) return (%y)");
  ExpectError(context->Run({{"x", Tensor::Full({DType::kF32, {2}}, 1)}}).status(),
              GetParam() == "recording" ? "all_reduce" : "for 9 ranks");
}

TEST_P(Collectives, RanksFollowOneProcessAndFailTogether) {
  constexpr int64_t kRows = 4;
  if (GetParam() == "recording" && rank_.count > 1) {
    return ExpectError(Guard([&] { NewTrainer(kRows, {.rank = rank_}); }),
                       "cannot train on several ranks");
  }
  for (const bool shards : {false, true}) {
    const auto whole = NewTrainer(kRows * rank_.count, {});
    const auto own = NewTrainer(kRows, {.rank = rank_, .shard_optimizer = shards});
    for (int64_t step = 0; step < 4; ++step) {
      const int64_t first = step * kRows * rank_.count;
      const NamedTensors batch = Batch(first + kRows * rank_.number, kRows);
      for (const auto& [name, value, cause] :
           {std::tuple("x", Scalar(NAN), "not finite"), {"labels", 3, "out of range"}}) {
        NamedTensors spoilt = Batch(first, kRows);
        if (rank_.number == step % rank_.count) spoilt[name].Set(0, value);
        ExpectError(own->StepByName(spoilt, 0.1).status(), cause);
      }
      EXPECT_NEAR(OrThrow(own->StepByName(batch, 0.1)),
                  OrThrow(whole->StepByName(Batch(first, kRows * rank_.count), 0.1)), 1e-5);
    }
    const NamedTensors actual = OrThrow(own->Checkpoint());
    for (const auto& [name, expected] : OrThrow(whole->Checkpoint())) {
      ASSERT_EQ(actual.at(name).type(), expected.type()) << name;
      for (int64_t index = 0; index < expected.type().num_elements(); ++index)
        EXPECT_NEAR(actual.at(name).Get(index).AsDouble(), expected.Get(index).AsDouble(), 1e-4)
            << name;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Collectives, EveryTarget(), TargetName);

}  // namespace
}  // namespace frit
