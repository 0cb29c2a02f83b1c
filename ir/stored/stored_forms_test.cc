// The text and protobuf forms must both keep the place where the backward pass starts.

#include <gtest/gtest.h>

#include <algorithm>
#include <optional>
#include <string>

#include "absl/strings/match.h"
#include "frit/ir/error.h"
#include "frit/ir/proto/serialize.h"
#include "frit/ir/text/text.h"

namespace frit {
namespace {

constexpr char kCheck[] = "assert(condition=%ok)";

// The op at position 2 is the first of `middle`.
std::string Step(std::string_view header, std::string_view middle) {
  return absl::StrCat(header, " graph(%x: f32[], %ok: bool[]):\n",
                      "%w = parameter(names=['w'], value=f32[]{1}) %loss = exp(x=%w)\n", middle,
                      "\n%next = subtract(x=%w, y=%loss) assign(parameter=%w, value=%next)",
                      " return (%loss)");
}

std::unique_ptr<Module> Parse(std::string_view text) { return OrThrow(ParseModule(text)); }

std::optional<int64_t> MarkOf(const Module& module) {
  const std::vector<Op*> ops = module.body().ops();
  const auto first = std::ranges::find_if(ops, &Op::is_backward);
  EXPECT_TRUE(std::all_of(first, ops.end(), [](const Op* op) { return op->is_backward(); }));
  return first == ops.end() ? std::nullopt : std::optional(first - ops.begin());
}

// A protobuf file starts with the tag and the value of `format_version`.
constexpr size_t kVersionByte = 1;

void ExpectStored(std::string_view text, int version, std::optional<int64_t> mark) {
  SCOPED_TRACE(text);
  const std::unique_ptr<Module> module = Parse(text);
  EXPECT_EQ(MarkOf(*module), mark);
  EXPECT_EQ(MarkOf(*module->Clone()), mark);

  const std::string printed = PrintModule(*module);
  EXPECT_TRUE(printed.starts_with(absl::StrCat("frit ", version, " "))) << printed;
  EXPECT_EQ(absl::StrContains(printed, "backward:"), mark.has_value());
  EXPECT_EQ(MarkOf(*Parse(printed)), mark);

  const std::string bytes = OrThrow(SerializeModule(*module));
  EXPECT_EQ(bytes[kVersionByte], version);
  const std::unique_ptr<Module> read = OrThrow(DeserializeModule(bytes));
  EXPECT_EQ(MarkOf(*read), mark);
  EXPECT_EQ(PrintModule(*read), printed);
}

TEST(BackwardMark, IsStoredAsVersion2) {
  ExpectStored(Step("frit 2", "backward:"), 2, 2);
  ExpectStored("graph(%x: f32[]): backward: %y = exp(x=%x) return (%y)", 2, 0);
}

TEST(BackwardMark, IsNotMovedByALaterOpWithEffects) {
  for (const char* header : {"", "frit 1", "frit 2"}) {
    ExpectStored(Step(header, absl::StrCat("backward: %g = exp(x=%x) ", kCheck)), 2, 2);
  }
}

TEST(BackwardMark, LeavesOtherModulesInVersion1) {
  ExpectStored(Step("frit 2", ""), 1, std::nullopt);
  ExpectStored(absl::StrCat("graph(%ok: bool[]): ", kCheck, " return (%ok)"), 1, std::nullopt);
  ExpectStored("graph(%x: f32[]): %y = exp(x=%x) backward: return (%y)", 1, std::nullopt);
}

TEST(BackwardMark, IsNotGuessedInVersion2) {
  ExpectStored(Step("frit 2", kCheck), 2, std::nullopt);
}

TEST(BackwardMark, FollowsTheCheckOfTheLossInVersion1) {
  ExpectStored(Step("frit 1", kCheck), 2, 3);
  ExpectStored(Step("", kCheck), 2, 3);
  std::string bytes = OrThrow(SerializeModule(*Parse(Step("frit 2", kCheck))));
  bytes[kVersionByte] = 1;
  EXPECT_EQ(MarkOf(*OrThrow(DeserializeModule(bytes))), 3);
}

TEST(BackwardMark, IsRefusedTwiceOrInANestedBlock) {
  constexpr char kCause[] = "'backward:' may come only once, and not in a nested block";
  EXPECT_EQ(
      ParseModule(Step("", "backward: %g = exp(x=%x)\nbackward:"), "m.frit").status().message(),
      absl::StrCat("m.frit:4:1: ", kCause));
  const std::string nested =
      Step("", "if(condition=%ok) block():\nbackward: return () block(): return ()");
  EXPECT_EQ(ParseModule(nested, "m.frit").status().message(), absl::StrCat("m.frit:4:1: ", kCause));
}

TEST(BackwardMark, IsRefusedPastTheLastOp) {
  // Of a field that comes twice, the second counts. These bytes set `first_backward_op` to 4.
  const std::string bytes = OrThrow(SerializeModule(*Parse(Step("", "backward:")))) + "\x20\x04";
  EXPECT_EQ(DeserializeModule(bytes, "m.fritpb").status().message(),
            "m.fritpb: the backward pass starts after the last op");
}

}  // namespace
}  // namespace frit
