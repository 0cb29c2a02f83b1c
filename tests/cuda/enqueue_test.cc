// Calls on the caller's device tensors, for the emulation and for a GPU.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

#include "frit/backends/cuda/driver/device.h"
#include "frit/compiler/create_model.h"
#include "frit/ir/error.h"
#include "frit/ir/reference/compare.h"
#include "frit/tests/cuda/caller.h"
#include "frit/training/trainer.h"

namespace frit::cuda {
namespace {

using runtime::Context;
using runtime::DeviceTensor;
using testing::HasSubstr;

frontend::Program Layer(const std::string& rows, const std::string& symbols = "") {
  return ProgramOf(absl::StrCat("%x: f32[", rows, ",16], %w: f32[16,8]"),
                   "%p = matmul(x=%x, y=%w); %y = aten.softmax.int(self=%p, dim=1); return (%y)",
                   symbols);
}

TEST(Enqueue, FollowsTensorsThatMoveOrAreNotAligned) {
  const frontend::Program program = Layer("5");
  const auto executable = CompileForGpu(program);
  Caller caller;
  const auto context = OrThrow(Context::CreateOn(0, executable));
  std::vector<std::pair<Tensors, DeviceTensor>> calls;
  // More sets of addresses than are ever recorded.
  for (int call = 0; call < 100; ++call) {
    const Tensors inputs = SeededInputs(program.module(), call);
    const int64_t offset = call % 7 == 3 ? 4 : 0;
    const DeviceTensor given[] = {caller.Send(inputs[0], offset), caller.Send(inputs[1])};
    const DeviceTensor output = caller.Allocate(executable->outputs()[0].type, offset);
    for (int repeat = 0; repeat <= call % 3; ++repeat)
      OrThrow(context->Enqueue(caller.stream().handle, given, {&output, 1}));
    calls.emplace_back(inputs, output);
  }
  for (const auto& [inputs, output] : calls)
    ASSERT_EQ(Fault(caller.Fetch(output), program, inputs), "");
}

TEST(Enqueue, OrdersCallsOnDifferentStreams) {
  const auto executable = CompileForGpu(
      ProgramOf("%x: f32[]",
                "%s = parameter(names=[\"s\"], value=f32[]{1}); %d = elementwise_add(x=%s, y=%s); "
                "%y = elementwise_add(x=%d, y=%x); assign(parameter=%s, value=%y); return (%y)"));
  Caller callers[2];
  const auto context = OrThrow(Context::CreateOn(0, executable));
  DeviceTensor output;
  double expected = 1;
  for (int call = 0; call < 8; ++call) {
    Caller& caller = callers[call % 2];
    const DeviceTensor input =
        caller.Send(Tensor::FromDoubles({DType::kF32, {}}, Floats{1.0 * call}));
    output = caller.Allocate(input.type());
    OrThrow(context->Enqueue(caller.stream().handle, {&input, 1}, {&output, 1}));
    expected = 2 * expected + call;
  }
  EXPECT_EQ(callers[1].Fetch(output).ToDoubles()[0], expected);
}

TEST(Enqueue, ServesSessionsOnManyThreadsAtVaryingShapes) {
  const Model model = OrThrow(CreateModel(Layer("rows", "symbol rows in [2, 99] hint 9\n"),
                                          {.compile = {.target = {"cuda"}}}));
  const auto serve = [&](int thread) {
    Caller caller;
    Session session(model);
    for (int call = 0; call < 12; ++call) {
      const frontend::Program exact = Layer(absl::StrCat(2 + (thread + 5 * (call / 3)) % 11));
      const Tensors inputs = SeededInputs(exact.module(), 100 * thread + call);
      const std::vector<DeviceTensor> given = caller.Send(inputs);
      const DeviceTensor output =
          caller.Allocate(OrThrow(session.BindOn(0, given))->outputs()[0].type);
      OrThrow(session.Enqueue(caller.stream(), given, {&output, 1}));
      EXPECT_EQ(Fault(caller.Fetch(output), exact, inputs), "");
    }
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(16);
    for (int thread = 0; thread < 16; ++thread)
      threads.emplace_back([&, thread] { EXPECT_EQ(Guard([&] { serve(thread); }).message(), ""); });
  }
  EXPECT_EQ(model.compilations(), 1);
}

TEST(Enqueue, IsDoneWithAPinnedInputWhenItReturns) {
  const frontend::Program program = Layer("5");
  const auto executable = CompileForGpu(program);
  Caller caller;
  const auto context = OrThrow(Context::CreateOn(0, executable));
  const Tensors inputs = SeededInputs(program.module());
  const runtime::DeviceMemory pinned = GpuDevice()->AllocatePinned(inputs[0].num_bytes());
  std::copy_n(inputs[0].data(), inputs[0].num_bytes(), pinned.get());
  const DeviceTensor given[] = {DeviceTensor::InHostMemory(Tensor(inputs[0].type(), pinned.get())),
                                caller.Send(inputs[1])};
  const DeviceTensor output = caller.Allocate(executable->outputs()[0].type);
  OrThrow(context->Enqueue(caller.stream().handle, given, {&output, 1}));
  std::fill_n(pinned.get(), inputs[0].num_bytes(), std::byte{});
  EXPECT_EQ(Fault(caller.Fetch(output), program, inputs), "");
}

TEST(Enqueue, RefusesWrongTensors) {
  const frontend::Program program = Layer("5");
  const auto executable = CompileForGpu(program);
  Caller caller;
  const auto context = OrThrow(Context::CreateOn(0, executable));
  const std::vector<DeviceTensor> given = caller.Send(SeededInputs(program.module()));
  const auto refusal = [&](const DeviceTensor& output) {
    return std::string(context->Enqueue(caller.stream().handle, given, {&output, 1}).message());
  };
  EXPECT_THAT(refusal(given[0]), HasSubstr("f32[5,8]"));
  EXPECT_THAT(refusal({executable->outputs()[0].type, given[1].data()}), HasSubstr("overlap"));
  EXPECT_THAT(Context::CreateOn(63, executable).status().message(), HasSubstr("63"));
}

// Fits a table's rows to targets.
class EnqueuedSteps : public testing::Test {
 protected:
  static std::unique_ptr<training::Trainer> NewTrainer() {
    return OrThrow(training::Trainer::Create(
        ProgramOf(
            "%ids: i64[2], %target: f32[2,2]",
            "%w = parameter(names=[\"w\"], value=f32[3,2]{1, 2, 3, 4, 5, 6}, trainable=True); "
            "%e = aten.embedding.default(weight=%w, indices=%ids); "
            "%d = aten.dropout.default(input=%e, p=0.25, train=True); "
            "%y = aten.mse_loss.default(self=%d, target=%target); return (%y)"),
        {}, {.target = {"cuda"}}));
  }

  static Tensors Batch(double id) {
    return {Tensor::FromDoubles({DType::kI64, {2}}, Floats{0, id}),
            Tensor::FromDoubles({DType::kF32, {2, 2}}, Floats{0.5, -1, 2, id})};
  }

  absl::Status Enqueue(double id) {
    return trainer_->EnqueueStep(caller_.stream(), caller_.Send(Batch(id)), 0.1, loss_.data());
  }

  Caller caller_;
  const DeviceTensor loss_ = caller_.Allocate({DType::kF32, {}});
  const std::unique_ptr<training::Trainer> trainer_ = NewTrainer();
};

TEST_F(EnqueuedSteps, GoOnAfterAFailureAsIfItHadNotBeenTried) {
  const auto twin = NewTrainer();
  for (int id : {1, 2, 1}) {
    OrThrow(Enqueue(id));
    OrThrow(twin->Step(Batch(id), 0.1));
  }
  // A later call reports the failure if the GPU is quick, and otherwise the wait does.
  absl::Status status;
  for (int id : {7, 1, 2}) {
    if (status.ok()) status = Enqueue(id);
  }
  if (status.ok()) status = trainer_->Wait();
  EXPECT_THAT(status.message(), HasSubstr("out of range"));
  EXPECT_EQ(trainer_->steps_done(), 3);
  OrThrow(Enqueue(2));
  EXPECT_EQ(caller_.Fetch(loss_).ToDoubles()[0], OrThrow(twin->Step(Batch(2), 0.1)));
  EXPECT_EQ(OrThrow(trainer_->Checkpoint()), OrThrow(twin->Checkpoint()));
}

}  // namespace
}  // namespace frit::cuda
