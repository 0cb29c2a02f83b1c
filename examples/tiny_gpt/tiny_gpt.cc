// Builds a small GPT, trains it on the characters of a text file, and prints what it then writes.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <random>
#include <string>

#include "frit/frontend/builder.h"
#include "frit/training/schedule.h"
#include "frit/training/trainer.h"

namespace {

using frit::DType;
using frit::Shape;
using frit::Tensor;
using frit::Value;

constexpr int64_t kSymbols = 256;
constexpr int64_t kContext = 48;
constexpr int64_t kWidth = 96;
constexpr int64_t kHeads = 4;
constexpr int kLayers = 2;
constexpr int64_t kBatch = 16;
constexpr int64_t kSteps = 800;

void OrExit(const absl::Status& status) {
  if (status.ok()) return;
  std::fprintf(stderr, "%s\n", std::string(status.message()).c_str());
  std::exit(1);
}

template <typename T>
T OrExit(absl::StatusOr<T> result) {
  OrExit(result.status());
  return *std::move(result);
}

class Gpt {
 public:
  explicit Gpt(int64_t batch) : batch_(batch) {}

  frit::frontend::Program ForSampling() { return OrExit(b_.Build({b_.Name(Logits(), "logits")})); }

  frit::frontend::Program ForTraining() {
    const Value logits = Logits();
    const Value next = b_.Input("next", {DType::kI64, {batch_ * kContext}});
    const Value loss =
        b_.Call("aten.cross_entropy_loss.default", {{"self", logits}, {"target", next}});
    return OrExit(b_.Build({b_.Name(loss, "loss")}));
  }

 private:
  Value Weight(const std::string& name, const Shape& shape) {
    Tensor weight({DType::kF32, shape});
    std::normal_distribution<float> normal(0, 0.02f);
    std::generate_n(weight.data<float>(), weight.num_elements(), [&] { return normal(random_); });
    return b_.Parameter(name, weight);
  }

  Value Norm(const std::string& name, Value x) {
    const Value scale = b_.Parameter(name, Tensor::Full({DType::kF32, {kWidth}}, 1));
    return b_.Call("aten.layer_norm.default",
                   {{"input", x}, {"normalized_shape", Shape{kWidth}}, {"weight", scale}});
  }

  Value Attention(const std::string& name, Value x) {
    const auto heads = [&](const char* role) {
      const Value projected = b_.Linear(x, Weight(name + role, {kWidth, kWidth}));
      return b_.Permute(b_.Reshape(projected, {batch_, kContext, kHeads, -1}), {0, 2, 1, 3});
    };
    const Value mixed =
        b_.Call("aten.scaled_dot_product_attention.default", {{"query", heads("query")},
                                                              {"key", heads("key")},
                                                              {"value", heads("value")},
                                                              {"is_causal", true}});
    const Value joined = b_.Reshape(b_.Permute(mixed, {0, 2, 1, 3}), {batch_, kContext, kWidth});
    return b_.Linear(joined, Weight(name + "out", {kWidth, kWidth}));
  }

  Value FeedForward(const std::string& name, Value x) {
    const Value wide = b_.Linear(x, Weight(name + "up", {4 * kWidth, kWidth}));
    const Value active = b_.Call("aten.gelu.default", {{"self", wide}});
    return b_.Linear(active, Weight(name + "down", {kWidth, 4 * kWidth}));
  }

  Value Logits() {
    const Value tokens = b_.Input("tokens", {DType::kI64, {batch_, kContext}});
    const Value table = Weight("symbols", {kSymbols, kWidth});
    Value x = b_.Call("aten.embedding.default", {{"weight", table}, {"indices", tokens}});
    x = b_.Add(x, Weight("positions", {kContext, kWidth}));
    for (int layer = 0; layer < kLayers; ++layer) {
      const std::string name = "layer" + std::to_string(layer) + ".";
      x = b_.Add(x, Attention(name, Norm(name + "norm1", x)));
      x = b_.Add(x, FeedForward(name, Norm(name + "norm2", x)));
    }
    // The output layer shares the embedding's table.
    return b_.Reshape(b_.Linear(Norm("norm", x), table), {-1, kSymbols});
  }

  int64_t batch_;
  frit::frontend::Builder b_;
  std::mt19937 random_;
};

void CopySymbols(std::string_view text, int64_t* to) {
  std::ranges::transform(text, to, [](unsigned char symbol) { return symbol; });
}

frit::NamedTensors Train(std::string_view text) {
  const auto start = std::chrono::steady_clock::now();
  const auto seconds = [&] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  const auto trainer =
      OrExit(frit::training::Trainer::Create(Gpt(kBatch).ForTraining(), {.max_gradient_norm = 1}));
  std::printf("Compiled forward, backward and AdamW to %zu kernels in %.2f s.\n",
              trainer->executable().steps().size(), seconds());

  const frit::training::LearningRateSchedule schedule{
      .peak = 6e-3, .warmup_steps = 40, .cosine_steps = kSteps};
  frit::NamedTensors batch;
  for (const auto& input : trainer->inputs()) batch[input.name] = Tensor(input.type);
  std::mt19937 random;
  for (int64_t step = 0; step < kSteps; ++step) {
    for (int64_t row = 0; row < kBatch; ++row) {
      const size_t first = random() % (text.size() - kContext);
      CopySymbols(text.substr(first, kContext), batch["tokens"].data<int64_t>() + row * kContext);
      CopySymbols(text.substr(first + 1, kContext), batch["next"].data<int64_t>() + row * kContext);
    }
    const double loss = OrExit(trainer->StepByName(batch, schedule.At(step)));
    if (step == 0 || (step + 1) % 100 == 0)
      std::printf("step %3d  loss %.3f  %.1f s\n", static_cast<int>(step + 1), loss, seconds());
    std::fflush(stdout);
  }
  return frit::training::WeightsOf(OrExit(trainer->Checkpoint()));
}

std::string Continue(std::string sample, const frit::NamedTensors& weights) {
  frit::frontend::Program program = Gpt(1).ForSampling();
  OrExit(program.ReplaceWeights(weights));
  const auto context =
      OrExit(frit::runtime::Context::Create(OrExit(frit::Compile(std::move(program)))));
  const Tensor tokens({DType::kI64, {1, kContext}});
  while (sample.size() < 400) {
    CopySymbols(std::string_view(sample).substr(sample.size() - kContext), tokens.data<int64_t>());
    const Tensor logits = OrExit(context->Run({{"tokens", tokens}})).at("logits");
    const float* last = logits.data<float>() + (kContext - 1) * kSymbols;
    sample += static_cast<char>(std::max_element(last, last + kSymbols) - last);
  }
  return sample;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) OrExit(absl::InvalidArgumentError("usage: tiny_gpt TEXT_FILE"));
  const std::string path = argv[argc - 1];
  std::ifstream file(path);
  const std::string text(std::istreambuf_iterator<char>(file), {});
  if (text.size() <= kContext)
    OrExit(absl::InvalidArgumentError(path + ": cannot be read, or is too short"));
  std::printf("\n%s\n", Continue(text.substr(0, kContext), Train(text)).c_str());
}
