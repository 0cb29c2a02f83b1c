#include <cstdlib>
#include <string_view>

#include "frit/backends/cuda/driver/driver.h"
#include "frit/ir/error.h"
#include "gtest/gtest.h"

namespace frit::cuda {
namespace {

class RequiresGpu : public testing::Environment {
  void SetUp() override {
    const absl::Status status = Guard([] { Driver(); });
    if (status.ok()) return;
    const char* required = std::getenv("FRIT_REQUIRE_GPU");
    if (required != nullptr && std::string_view(required) == "1") FAIL() << status.message();
    GTEST_SKIP() << status.message();
  }
};

const testing::Environment* const kEnvironment = testing::AddGlobalTestEnvironment(new RequiresGpu);

}  // namespace
}  // namespace frit::cuda
