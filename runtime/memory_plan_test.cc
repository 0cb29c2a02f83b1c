#include "frit/runtime/memory_plan.h"

#include <algorithm>
#include <random>

#include "gtest/gtest.h"

namespace frit::runtime {
namespace {

Range NewTemporary(Plan& plan, int64_t bytes) {
  plan.buffers.push_back({Buffer::kTemporary, bytes});
  return {std::ssize(plan.buffers) - 1, 0, bytes};
}

// Steps that read what is `visible`, with branches and loops among them.
Steps RandomSteps(Plan& plan, std::vector<Range> visible, int depth, std::mt19937& random) {
  Steps steps(depth == 0 ? 60 : 5);
  for (Step& step : steps) {
    for (int reads = visible.empty() ? 0 : 2; reads > 0; --reads) {
      step.reads.push_back(visible[visible.size() - 1 - random() % std::min(visible.size(), 9ul)]);
    }
    if (depth < 3 && random() % 6 == 0) {
      step.kind = random() % 2 == 0 ? Step::kIf : Step::kLoop;
      for (int block = 0; block < 2; ++block) {
        step.blocks.push_back(RandomSteps(plan, visible, depth + 1, random));
      }
      continue;
    }
    if (random() % 4 == 0) step.scratch = NewTemporary(plan, 1 + random() % 500);
    step.writes.push_back(visible.emplace_back(NewTemporary(plan, 1 + random() % 2000)));
  }
  return steps;
}

// Plays the steps, noting which buffer last wrote each byte of the arena.
class Simulation {
 public:
  explicit Simulation(const Plan& plan) : memory_(PlanMemory(plan)), owners_(memory_.arena_bytes) {}

  void Run(const Steps& steps) {
    for (const Step& step : steps) {
      if (step.kind == Step::kLoop) {
        for (int iteration = 0; iteration < 2; ++iteration) {
          Run(step.blocks[0]);
          ExpectIntact(step.reads);
          Run(step.blocks[1]);
        }
        continue;
      }
      for (const Range& write : step.writes) Write(write);
      if (step.scratch.bytes > 0) Write(step.scratch);
      ExpectIntact(step.reads);
      ExpectIntact(step.writes);
      for (const Steps& block : step.blocks) Run(block);
    }
  }

 private:
  void Write(const Range& range) {
    const int64_t offset = memory_.offsets[range.buffer];
    ASSERT_EQ(offset % kArenaAlignment, 0);
    ASSERT_LE(offset + range.bytes, memory_.arena_bytes);
    std::fill_n(&owners_[offset], range.bytes, range.buffer);
  }

  void ExpectIntact(const std::vector<Range>& ranges) {
    for (const Range& range : ranges) {
      const int64_t* start = &owners_[memory_.offsets[range.buffer]];
      ASSERT_EQ(std::count(start, start + range.bytes, range.buffer), range.bytes);
    }
  }

  MemoryPlan memory_;
  Ints owners_;
};

TEST(PlanMemory, NeverOverwritesWhatAStepStillReads) {
  for (int seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Plan plan;
    plan.steps = RandomSteps(plan, {}, 0, random);
    Simulation(plan).Run(plan.steps);
  }
}

TEST(PlanMemory, ALongChainNeedsTwoBuffers) {
  Plan plan;
  Range previous = NewTemporary(plan, 1000);
  plan.steps.push_back({.writes = {previous}});
  for (int step = 0; step < 100'000; ++step) {
    plan.steps.push_back({.reads = {previous}, .writes = {NewTemporary(plan, 1000)}});
    previous = plan.steps.back().writes[0];
  }
  EXPECT_EQ(PlanMemory(plan).arena_bytes, 2 * 1024);
}

TEST(PlanMemory, SmallResultsDoNotSpoilTheGapsOfLargeOnes) {
  Plan plan;
  Step last;
  for (int round = 0; round < 8; ++round) {
    const Range first = NewTemporary(plan, 6400);
    const Range second = NewTemporary(plan, 6400);
    last.reads.push_back(NewTemporary(plan, 64));
    plan.steps.push_back({.writes = {first}});
    plan.steps.push_back({.reads = {first}, .writes = {second}});
    plan.steps.push_back({.reads = {second}, .writes = {last.reads.back()}});
  }
  plan.steps.push_back(last);
  EXPECT_EQ(PlanMemory(plan).arena_bytes, 2 * 6400 + 8 * 64);
}

TEST(PlanMemory, PrefersTheSpaceThatWasFreedLast) {
  Plan plan;
  const Range cold = NewTemporary(plan, 256);
  const Range kept = NewTemporary(plan, 256);
  const Range warm = NewTemporary(plan, 256);
  const Range next = NewTemporary(plan, 256);
  plan.steps = {
      {.writes = {cold, kept, warm}}, {.reads = {warm}}, {.reads = {kept}, .writes = {next}}};
  const Ints offsets = PlanMemory(plan).offsets;
  EXPECT_EQ(offsets[next.buffer], offsets[warm.buffer]);
}

}  // namespace
}  // namespace frit::runtime
