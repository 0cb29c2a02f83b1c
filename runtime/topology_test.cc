#include "frit/runtime/topology.h"

#include <filesystem>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace frit::runtime {
namespace {

using testing::ElementsAre;

// Two nodes with a cache of two cores each. Linux numbers the second hardware threads last.
std::vector<Processor> TwoSockets(const std::vector<int>& allowed = {0, 1, 2, 3, 4, 5, 6, 7}) {
  const std::string folder = testing::TempDir() + "/two_sockets";
  for (int number = 0; number < 8; ++number) {
    const std::string own = absl::StrCat(folder, "/cpu", number);
    const int core = number % 4;
    for (const std::string& part :
         {absl::StrCat("/node", core % 2), {"/topology"}, {"/cache/index3"}})
      std::filesystem::create_directories(own + part);
    std::ofstream(own + "/topology/thread_siblings_list") << core << "," << core + 4 << "\n";
    std::ofstream(own + "/cache/index3/shared_cpu_list")
        << (core % 2 == 0 ? "0,2,4,6" : "1,3,5,7") << "\n";
  }
  return ReadProcessors(allowed, folder);
}

TEST(Topology, CountsCoresAndNotHardwareThreads) {
  EXPECT_EQ(CountCores(TwoSockets()), 4);
  EXPECT_EQ(CountCores(TwoSockets({0, 4, 5})), 2);
  EXPECT_EQ(CountCores(ReadProcessors({0, 1, 2}, "/absent")), 3);
}

TEST(Topology, KeepsNeighbouringThreadsOnOneCache) {
  const std::vector<int> even = {0, 2, 4, 6};
  const std::vector<int> odd = {1, 3, 5, 7};
  EXPECT_THAT(PlaceThreads(TwoSockets(), 4), ElementsAre(even, even, odd, odd));
  EXPECT_THAT(PlaceThreads(TwoSockets({0, 1, 3}), 3),
              ElementsAre(ElementsAre(0), ElementsAre(1, 3), ElementsAre(1, 3)));
}

TEST(Topology, LeavesASmallPoolOrOneCacheToTheSystem) {
  EXPECT_TRUE(PlaceThreads(TwoSockets(), 3).empty());
  EXPECT_TRUE(PlaceThreads(TwoSockets({0, 2}), 2).empty());
}

TEST(Topology, ReadsThisMachine) {
  const std::vector<Processor> processors = ReadProcessors(AllowedProcessors());
  EXPECT_THAT(CountCores(processors),
              testing::AllOf(testing::Ge(1), testing::Le(std::ssize(processors))));
}

}  // namespace
}  // namespace frit::runtime
