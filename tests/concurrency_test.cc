// `.ci/sanitize threads` runs these under TSan.

#include <thread>

#include "frit/ir/primitives/primitives.h"
#include "frit/tests/targets.h"

namespace frit {
namespace {

constexpr int kThreads = 4;

// Generated kernels, both libraries, a shared packed weight, state and random numbers.
frontend::Program Network(int rows) {
  static const Tensor weight =
      SeededInputs(Parse("graph(%w: f32[256,256]): return (%w)").module())[0];
  frontend::Program program = Parse(
      absl::StrCat("graph(%x: f32[", rows, R"(,256], %image: f32[1,8,20,20], %k: f32[8,8,3,3]):
      %total = parameter(names=["total"], value=f32[]{0})
      %h = aten.dropout.default(input=%x, p=0.25, train=True)
      %s = aten.softmax.int(self=%h, dim=1)
      %c = aten.conv2d.default(input=%image, weight=%k)
      %sum = aten.sum.default(self=%c)
      %next = elementwise_add(x=%total, y=%sum)
      assign(parameter=%total, value=%next)
      return (%s, %next))"));
  Module& module = program.module();
  const Value w = Constant(module, weight);
  module.SetOutputs({Matmul(Matmul(module.body().results()[0], w), w), module.body().results()[1]},
                    module.output_names());
  return program;
}

Tensors RunSeveralTimes(const std::shared_ptr<const runtime::Executable>& executable,
                        const Tensors& inputs) {
  const auto context = OrThrow(runtime::Context::Create(executable));
  Tensors outputs = OrThrow(executable->AllocateOutputs());
  for (int run = 0; run < 20; ++run) OrThrow(context->Run(inputs, outputs));
  return outputs;
}

void ExpectFromEachThread(const std::function<Tensors(int)>& work) {
  std::vector<absl::StatusOr<Tensors>> results(kThreads);
  {
    std::vector<std::jthread> threads;
    for (int index = 0; index < kThreads; ++index) {
      threads.emplace_back([&, index] { results[index] = Guard([&] { return work(index); }); });
    }
  }
  for (int index = 0; index < kThreads; ++index)
    EXPECT_TRUE(OrThrow(results[index]) == work(index)) << index;
}

TEST(Concurrency, ThreadsCompileAtOnceAndShareACache) {
  ExpectFromEachThread([](int index) {
    const frontend::Program program = Network(64 + index / 2);
    const CompileOptions options{.pool = runtime::SharedThreadPool(3),
                                 .cache_dir = testing::TempDir() + "/kernels"};
    return RunSeveralTimes(OrThrow(Compile(program, options)), SeededInputs(program.module()));
  });
}

TEST(Concurrency, ThreadsCompileOneProgram) {
  const frontend::Program program = Network(7);
  ExpectFromEachThread([&](int) {
    return RunSeveralTimes(OrThrow(Compile(program, {})), SeededInputs(program.module()));
  });
}

TEST(Concurrency, ThreadsRunOneExecutableAndGetTheSameBits) {
  const frontend::Program program = Network(300);
  const auto executable = OrThrow(Compile(program, {.pool = runtime::SharedThreadPool(3)}));
  const Tensors inputs = SeededInputs(program.module());
  ExpectFromEachThread([&](int) { return RunSeveralTimes(executable, inputs); });
}

}  // namespace
}  // namespace frit
