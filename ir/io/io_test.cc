#include <fcntl.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "absl/strings/match.h"
#include "frit/ir/error.h"
#include "frit/ir/io/files.h"
#include "frit/ir/io/safetensors.h"
#include "gtest/gtest.h"

static bool refuses_links = false;

// Stands in for a file system that cannot name a file after it is written.
extern "C" int linkat(int from_folder, const char* from, int to_folder, const char* to, int flags) {
  errno = EPERM;
  return refuses_links ? -1 : syscall(SYS_linkat, from_folder, from, to_folder, to, flags);
}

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

TEST(Files, AWriteRemovesLitterButNotAnotherWritersFile) {
  for (const bool refuses : {false, true}) {
    refuses_links = refuses;
    const std::string path = Path("littered");
    for (const char* suffix : {"", ".frit-tmp0", ".frit-tmp1"})
      std::ofstream(path + suffix) << "old";
    const int other_writer = open((path + ".frit-tmp0").c_str(), O_WRONLY);
    ASSERT_EQ(flock(other_writer, LOCK_EX), 0);
    OrThrow(WriteFileAtomically(path, "new"));
    close(other_writer);
    EXPECT_EQ(OrThrow(MappedFile::Open(path)).contents(), "new");
    EXPECT_TRUE(std::filesystem::exists(path + ".frit-tmp0"));
    EXPECT_FALSE(std::filesystem::exists(path + ".frit-tmp1"));
  }
  refuses_links = false;
}

TEST(Files, TensorsOutliveTheFileAndOneAnother) {
  // Enough for several threads to read.
  std::string contents(40 << 20, 0);
  for (size_t index = 0; index < contents.size(); index += 999) contents[index] = index % 250 + 1;
  OrThrow(WriteFileAtomically(Path("large"), contents));
  std::optional<MappedFile> file = OrThrow(MappedFile::Open(Path("large")));
  std::filesystem::resize_file(Path("large"), 0);
  std::map<int64_t, Tensor> overlapping;
  for (int64_t start = 0; start < 39 << 20; start += 700'001) {
    overlapping[start] =
        file->TensorAt(file->contents().substr(start, 1 << 20), {DType::kU8, {1 << 20}});
  }
  file.reset();
  std::erase_if(overlapping, [](const auto& entry) { return entry.first % 3 == 0; });
  for (const auto& [start, tensor] : overlapping) {
    EXPECT_TRUE(std::string_view(tensor.data<char>(), 1 << 20) == contents.substr(start, 1 << 20))
        << start;
  }
}

TEST(Files, ReportsWhatCannotBeOpened) {
  EXPECT_TRUE(absl::IsNotFound(MappedFile::Open(Path("absent")).status()));
  EXPECT_TRUE(absl::IsNotFound(WriteFileAtomically(Path("absent/file"), "text")));
  EXPECT_TRUE(absl::StrContains(MappedFile::Open(Path("")).status().message(), "a directory"));
}

}  // namespace
}  // namespace frit
