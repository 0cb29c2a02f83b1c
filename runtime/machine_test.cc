#include "frit/runtime/machine.h"

#include <sched.h>

#include <thread>

#include "frit/runtime/thread_pool.h"
#include "gtest/gtest.h"

namespace frit::runtime {
namespace {

TEST(Machine, HasCachesThatKernelsCanBeTunedFor) {
  const auto [l1, l2, l3] = ThisMachine().caches;
  EXPECT_GE(l1, 16 << 10);
  EXPECT_GT(l2, l1);
  EXPECT_GT(l3, l2);
  EXPECT_LE(l3, 32 << 20);
}

TEST(Machine, TheDefaultThreadCountFollowsAChangeOfAffinity) {
  EXPECT_GE(DefaultThreadCount(), std::min(ThisMachine().cores, 4));
  EXPECT_LE(DefaultThreadCount(), ThisMachine().cores);
  // Affinity belongs to a thread, so the other tests keep theirs.
  std::jthread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(DefaultThreadCount(), 1);
  }).join();
}

}  // namespace
}  // namespace frit::runtime
