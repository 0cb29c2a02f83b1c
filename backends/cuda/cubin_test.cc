// The real NVRTC, which needs no GPU.

#include <gtest/gtest.h>

#include <filesystem>

#include "absl/strings/match.h"
#include "frit/backends/cuda/test_programs.h"
#include "frit/ir/error.h"
#include "frit/ir/io/files.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::cuda {
namespace {

using namespace testing_support;

// Returns the sources, one after another.
std::string ExpectNoSpills(const KernelCase& test) {
  const std::string folder = testing::TempDir() + "/kernels";
  std::filesystem::remove_all(folder);
  CompileCase(test, {.target = {"cuda", "sm_90"}, .dump_dir = folder});
  std::string sources;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string text(OrThrow(MappedFile::Open(entry.path())).contents());
    if (entry.path().extension() == ".cu") {
      sources += text;
    } else {
      EXPECT_TRUE(absl::StrContains(text, "'sm_90'") &&
                  absl::StrContains(text, " 0 bytes spill stores"))
          << test.name << ": " << text;
    }
  }
  return sources;
}

// Of inputs that are too large to hold.
std::string SourcesFor(const TensorType& type, const std::function<Value(Value)>& body) {
  KernelCase test{ToString(type)};
  Module& module = test.program.module();
  module.SetOutputs({body(module.body().AddInput(type, "x"))}, {{"y"}});
  return ExpectNoSpills(test);
}

TEST(Cubins, SpillNothingAndCoverEverySchedule) {
  std::string sources;
  for (const auto& cases : {ElementwiseCases, ShapeCases, ScheduleCases, RandomCases}) {
    for (const KernelCase& test : cases()) sources += ExpectNoSpills(test);
  }
  for (const char* part :
       {"frit_pointwise", "frit_transpose", "frit_rows", "frit_columns", "frit_product",
        "frit_concat", "frit_cumsum", "frit_merge", "frit_scatter", " kept"}) {
    EXPECT_TRUE(absl::StrContains(sources, part)) << part;
  }
}

TEST(Cubins, Use64BitIndicesOnlyWhereAnOffsetNeedsThem) {
  const auto is_wide = [](int64_t rows) {
    const auto sum = [](Value x) { return ReduceSum(x, {1}); };
    return absl::StrContains(SourcesFor({DType::kU8, {rows, 1 << 16}}, sum), "typedef i64 Index");
  };
  EXPECT_FALSE(is_wide(1 << 15));
  EXPECT_TRUE(is_wide(1 + (1 << 15)));
}

TEST(Cubins, ReadARowOnceAndSixteenBytesAtATime) {
  const std::string source = SourcesFor({DType::kBF16, {4096, 1024}}, [](Value x) {
    const Value e = Exp(x - ReduceMax(x, {1}, kKeepDims));
    return e / ReduceSum(e, {1}, kKeepDims);
  });
  const size_t load = source.find("LoadPack<Pack<bf16, 8>>");
  EXPECT_NE(load, std::string::npos);
  EXPECT_EQ(load, source.rfind("LoadPack<"));
}

TEST(Cubins, NameAnArchitectureThatIsWrong) {
  for (const char* arch : {"avx2", "sm_11"}) {
    const absl::Status status = Guard([&] { CompileCase(ScheduleCases()[0], {{"cuda", arch}}); });
    EXPECT_TRUE(absl::StrContains(status.message(), arch)) << status;
  }
}

}  // namespace
}  // namespace frit::cuda
