#include <filesystem>

#include "absl/strings/match.h"
#include "frit/ir/error.h"
#include "frit/ir/io/files.h"
#include "frit/ir/io/safetensors.h"
#include "gtest/gtest.h"

namespace frit {
namespace {

std::string Path(std::string_view name) { return absl::StrCat(testing::TempDir(), name); }

std::string WriteRaw(std::string_view header, std::string_view data) {
  const uint64_t size = header.size();
  const std::string path = Path("raw.safetensors");
  OrThrow(WriteFileAtomically(path, {{reinterpret_cast<const char*>(&size), 8}, header, data}));
  return path;
}

std::string Record(std::string_view name, std::string_view dtype, std::string_view shape,
                   std::string_view range) {
  return absl::StrCat("\"", name, R"(":{"dtype":")", dtype, R"(","shape":)", shape,
                      R"(,"data_offsets":)", range, "}");
}

TEST(Safetensors, RoundTripsEveryDTypeAndOddNames) {
  NamedTensors tensors = {{"a \"quoted\\\" [name", Tensor::Full({DType::kF32, {}}, 2.5)},
                          {"empty", Tensor({DType::kI64, {0, 3}})}};
  for (DType dtype : kAllDTypes) {
    tensors[std::string(DTypeName(dtype))] = Tensor::FromInts({dtype, {3}}, {0, 1, 7});
  }
  OrThrow(WriteSafetensors(Path("all.safetensors"), tensors));
  const NamedTensors read = OrThrow(ReadSafetensors(Path("all.safetensors")));
  OrThrow(WriteSafetensors(Path("all.safetensors"), {}));
  EXPECT_EQ(read, tensors);
  EXPECT_TRUE(OrThrow(ReadSafetensors(Path("all.safetensors"))).empty());
}

TEST(Safetensors, AlignsMisalignedElements) {
  const std::string header = absl::StrCat("{", Record("a", "U8", "[1]", "[0,1]"), ",",
                                          Record("b", "I16", "[1]", "[1,3]"), "}");
  for (const char* padding : {"", " "}) {
    const Tensor b = OrThrow(ReadSafetensors(WriteRaw(header + padding, "\1\2\1")))["b"];
    EXPECT_EQ(b.ToInts(), Ints{258});
    EXPECT_EQ(reinterpret_cast<uintptr_t>(b.data()) % 2, 0);
  }
}

TEST(Safetensors, NamesTheCauseOfDamage) {
  const std::pair<std::string, std::string_view> cases[] = {
      {Record("x", "F32", "[2]", "[0,8]"), "tensor 'x': the file is truncated"},
      {Record("x", "F32", "[2]", "[0,4]"), "f32[2] takes 8 bytes, not 4"},
      {Record("x", "F32", "[1]", "[4,0]"), "not a range"},
      {Record("x", "F32", "[-1]", "[0,4]"), "tensor 'x'"},
      {Record("x", "U8", "[4611686018427387905,4]", "[0,4]"), "tensor 'x'"},
      {Record("x", "U8", "[4]", "[0,18446744073709551615]"), "out of range"},
      {Record("x", "U8", "[4.0]", "[0,4]"), "expected an integer"},
      {Record("x", "F8_E4M3", "[4]", "[0,4]"), "F8_E4M3 is not supported"},
      {Record("x", "BOOL", "[4]", "[0,4]"), "neither 0 nor 1"},
      {Record("x", "U8", "[3]", "[0,3]"), "belong to no tensor"},
      {Record("x", "U8", "[4]", "[0,4]") + "," + Record("y", "U8", "[1]", "[3,4]"), "overlaps"},
      {R"("x":{})", "'dtype' is missing"},
      {"\"x\":" + std::string(100000, '['), "nests deeper"},
      {"oops", "malformed at byte"},
  };
  for (const auto& [records, cause] : cases) {
    const std::string path = WriteRaw("{" + records + "}", "abcd");
    const absl::Status status = ReadSafetensors(path).status();
    EXPECT_TRUE(status.message().starts_with(path)) << status;
    EXPECT_TRUE(absl::StrContains(status.message(), cause)) << status;
  }
}

TEST(Safetensors, RefusesEveryTruncation) {
  const std::string path = Path("cut.safetensors");
  OrThrow(WriteSafetensors(path, {{"x", Tensor::Full({DType::kF32, {2}}, 1)}}));
  const MappedFile whole = OrThrow(MappedFile::Open(path));
  for (size_t size = 0; size < whole.contents().size(); ++size) {
    OrThrow(WriteFileAtomically(path, whole.contents().substr(0, size)));
    EXPECT_TRUE(absl::IsInvalidArgument(ReadSafetensors(path).status())) << size;
  }
}

TEST(Files, WritesThroughASymbolicLink) {
  OrThrow(WriteFileAtomically(Path("target"), "old"));
  std::filesystem::create_symlink(Path("target"), Path("link"));
  OrThrow(WriteFileAtomically(Path("link"), "new"));
  EXPECT_EQ(OrThrow(MappedFile::Open(Path("target"))).contents(), "new");
}

TEST(Files, ReportsWhatCannotBeOpened) {
  EXPECT_TRUE(absl::IsNotFound(MappedFile::Open(Path("absent")).status()));
  EXPECT_TRUE(absl::IsNotFound(WriteFileAtomically(Path("absent/file"), "text")));
  EXPECT_TRUE(absl::StrContains(MappedFile::Open(Path("")).status().message(), "a directory"));
}

}  // namespace
}  // namespace frit
