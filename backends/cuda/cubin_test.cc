// The real NVRTC, which needs no GPU.

#include <gtest/gtest.h>

#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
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

TEST(Cubins, ReadAVocabularyOnce) {
  const auto loads = [](const TensorType& type, const std::function<Value(Value)>& body) {
    const Strings parts = absl::StrSplit(SourcesFor(type, body), "LoadPack<Pack<");
    return parts.size() - 1;
  };
  const auto softmax = [](Value x) {
    const Value wide = Cast(x, DType::kF32);
    const Value e = Exp(wide - ReduceMax(wide, {1}, kKeepDims));
    return Cast(e / ReduceSum(e, {1}, kKeepDims), x.dtype());
  };
  const auto log_sum_exp = [](Value x) {
    const Value largest = ReduceMax(x, {1}, kKeepDims);
    return largest + Log(ReduceSum(Exp(x - largest), {1}, kKeepDims));
  };
  EXPECT_EQ(loads({DType::kBF16, {2048, 50304}}, softmax), 1);
  EXPECT_EQ(loads({DType::kF32, {2048, 50304}}, softmax), 1);
  EXPECT_EQ(loads({DType::kF32, {2048, 262144}}, log_sum_exp), 1);
  // No block holds this row, so its results are written in a second pass.
  EXPECT_EQ(loads({DType::kBF16, {2048, 262144}}, softmax), 2);
}

TEST(Cubins, CompileHalvesForEachArchitecture) {
  for (const char* arch : {"sm_75", "sm_80", "sm_90a", "sm_100"}) {
    KernelCase test{arch};
    Module& module = test.program.module();
    const Value x = module.body().AddInput(TensorType{DType::kBF16, {8, 64}}, "x");
    module.SetOutputs({Cast(Matmul(Exp(x), x, false, true), DType::kF16)}, {{"y"}});
    EXPECT_EQ(Guard([&] { CompileCase(test, {{"cuda", arch}}); }).message(), "");
  }
}

TEST(Cubins, NameAnArchitectureThatIsWrong) {
  for (const char* arch : {"avx2", "sm_11"}) {
    const absl::Status status = Guard([&] { CompileCase(ScheduleCases()[0], {{"cuda", arch}}); });
    EXPECT_TRUE(absl::StrContains(status.message(), arch)) << status;
  }
}

}  // namespace
}  // namespace frit::cuda
