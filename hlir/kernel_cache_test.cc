#include "frit/hlir/kernel_cache.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>

#include "absl/strings/str_cat.h"

namespace frit::hlir {
namespace {

namespace fs = std::filesystem;

class KernelCacheTest : public testing::Test {
 protected:
  // Returns whether the code had to be generated.
  bool Misses(const std::string& key, const std::string& generator = "one") {
    const std::string code = std::string(3000, '\0') + key + generator;
    bool missed = false;
    EXPECT_EQ(KernelCache(folder_, max_bytes_)
                  .Code(
                      key, [&] { return generator; }, [&] { return missed = true, code; }),
              code);
    return missed;
  }

  std::vector<fs::path> Files() const {
    std::vector<fs::path> files;
    for (const auto& entry : fs::recursive_directory_iterator(folder_)) {
      if (entry.is_regular_file()) files.push_back(entry);
    }
    return files;
  }

  fs::path folder_ =
      fs::path(testing::TempDir()) / testing::UnitTest::GetInstance()->current_test_info()->name();
  int64_t max_bytes_ = 2 << 20;
};

TEST_F(KernelCacheTest, IsKeyedOnTheKernelAndItsGenerator) {
  max_bytes_ = 64 << 20;
  EXPECT_TRUE(Misses("a"));
  EXPECT_TRUE(Misses("b"));
  EXPECT_TRUE(Misses("a", "two"));
  EXPECT_FALSE(Misses("a"));
}

TEST_F(KernelCacheTest, ReplacesADamagedEntry) {
  Misses("a");
  for (const int size : {0, 5, 2000}) {
    fs::resize_file(Files().at(0), size);
    EXPECT_TRUE(Misses("a"));
  }
  std::fstream(Files().at(0)).seekp(1000).put('x');
  EXPECT_TRUE(Misses("a"));
  EXPECT_FALSE(Misses("a"));
}

TEST_F(KernelCacheTest, WorksWithoutAPlaceToWrite) {
  std::ofstream(folder_) << "a file";
  EXPECT_TRUE(Misses("a"));
  EXPECT_TRUE(Misses("a"));
}

TEST_F(KernelCacheTest, StaysWithinItsBoundAmongProcesses) {
  for (int process = 0; process < 4; ++process) {
    if (fork() != 0) continue;
    for (int key = 0; key < 900; ++key) Misses(absl::StrCat(key));
    _exit(HasFailure());
  }
  for (int status = 0; wait(&status) > 0;) EXPECT_EQ(status, 0);
  EXPECT_LE(std::ssize(Files()) * 4096, max_bytes_);
  EXPECT_GT(std::ssize(Files()) * 4096, max_bytes_ / 2);
}

}  // namespace
}  // namespace frit::hlir
