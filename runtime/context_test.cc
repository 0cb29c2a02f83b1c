// Interruptions of a run that has written state in place, and that can still fail.

#include "frit/runtime/context.h"

#include <gtest/gtest.h>

#include <chrono>
#include <functional>
#include <memory>
#include <thread>
#include <utility>

#include "frit/ir/error.h"
#include "frit/ir/process/interruption.h"

namespace frit::runtime {
namespace {

class LambdaKernel : public Kernel {
 public:
  explicit LambdaKernel(std::function<void(const Launch&)> run) : run_(std::move(run)) {}
  void Run(const Launch& launch) const override { run_(launch); }

 private:
  std::function<void(const Launch&)> run_;
};

class UndoTest : public testing::Test {
 protected:
  // The first step adds one to a state in place, the second waits, and the third fails if
  // `fails_` is set.
  UndoTest() {
    const Range state{0, 0, 1};
    const auto add = [&](int amount) {
      const auto run = [amount](const Launch& launch) {
        *reinterpret_cast<int8_t*>(launch.buffers[0]) += amount;
      };
      return Step{.kernel = std::make_shared<LambdaKernel>(run), .writes = {state}};
    };
    const auto wait_for_a_poll = [this](const Launch&) {
      has_written_ = true;
      // An interruption is polled only a few times a second.
      std::this_thread::sleep_for(std::chrono::milliseconds(250));
    };
    const auto check = [this](const Launch& launch) { launch.state->error = fails_ ? 1 : 0; };
    Plan plan{.states = {{{"count"}, Tensor::Full({DType::kI8, {}}, 5)}},
              .buffers = {{Buffer::kState, 1, 0}},
              .steps = {add(1),
                        {.kernel = std::make_shared<LambdaKernel>(wait_for_a_poll)},
                        {.kernel = std::make_shared<LambdaKernel>(check)}},
              .error_messages = {"the check fails"}};
    plan.steps[0].undo = {add(-1)};
    context_ = OrThrow(Context::Create(
        std::make_shared<Executable>(std::move(plan), HostDevice(), SharedThreadPool())));
  }

  int64_t Count() { return OrThrow(context_->GetParameter("count")).Get(0).AsInt(); }

  // `handler` stands for a signal's handler, and says whether to stop.
  absl::Status RunWith(const std::function<bool()>& handler) {
    const auto should_stop = [&] { return has_written_ && handler(); };
    const Interruption interruption(should_stop);
    return context_->Run({}, {});
  }

  std::unique_ptr<Context> context_;
  bool has_written_ = false;
  bool fails_ = false;
};

TEST_F(UndoTest, AnInterruptedRunChangesNothing) {
  EXPECT_TRUE(absl::IsCancelled(RunWith([] { return true; })));
  EXPECT_EQ(Count(), 5);
  EXPECT_EQ(RunWith([] { return false; }), absl::OkStatus());
  EXPECT_EQ(Count(), 6);
}

TEST_F(UndoTest, AHandlerSeesNoWriteOfARunThatFails) {
  fails_ = true;
  int64_t seen = 0;
  const absl::Status status = RunWith([&] {
    seen = Count();
    return false;
  });
  EXPECT_EQ(status.message(), "the check fails");
  EXPECT_EQ(seen, 5);
  EXPECT_EQ(Count(), 5);
}

}  // namespace
}  // namespace frit::runtime
