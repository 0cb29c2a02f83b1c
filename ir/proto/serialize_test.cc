#include "frit/ir/proto/serialize.h"

#include <gtest/gtest.h>

#include "frit/ir/core/verifier.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/ir/text/text.h"

namespace frit {
namespace {

const bool kRegistered = RegisterOpSymbol("test.by_name");

constexpr std::string_view kText = R"(op_versions(exp=3)
graph(%x: f32[2], %"\xff": bool[]):
  %w = parameter(names=["a", "b"], value=f32[2]{-0.0, nan}, trainable=False) @loc("m.py:1")
  %y = custom_call(api="mul", original_op="elementwise_mul", x=%x, y=%w) @group(0)
  %u: i8[], %v: f16[0] = test.by_name.out(a=[None, %x], b=[1.0, nan(0x7ff8000000000123)], c=bf16,
                                          d=None, e=-7, f=-0.0, g="", h=[], i=[-1, 2])
  %z = if(condition=%"\xff", operands=[%y])
    block(%x: f32[2]):
      return (%x)
    block(%x: f32[2]):
      %y = exp(x=%x)
      return (%y)
  assign(parameter=%w, value=%z)
  return (%z key logits, %x as same))";

std::string Serialized(std::string_view text) {
  return OrThrow(SerializeModule(*OrThrow(ParseModule(text))));
}

void ExpectRoundTrip(std::string_view text) {
  EXPECT_EQ(PrintModule(*OrThrow(DeserializeModule(Serialized(text))), {.locations = true}),
            PrintModule(*OrThrow(ParseModule(text)), {.locations = true}));
}

TEST(Protobuf, RoundTrips) {
  ExpectRoundTrip(kText);
  ExpectRoundTrip("graph(): return ()");
}

TEST(Protobuf, RoundTripsTheDeepestNesting) {
  std::string block = "(%c: bool[]): %k = constant(value=i8[1]{1}) return ()";
  for (int depth = 0; depth < kMaxBlockDepth; ++depth) {
    block = absl::StrCat("(%c: bool[]): if(condition=%c, operands=[%c]) block", block,
                         " block(%c: bool[]): return () return ()");
  }
  ExpectRoundTrip("graph" + block);
}

TEST(Protobuf, KeepsSymbolsAndGuards) {
  const auto module = OrThrow(ParseModule(R"(
symbol n in [1, 9] hint 4 of %n
graph(%x: f32[rows,n], %y: f32[other,n], %n: i64[]):
  %sum = elementwise_add(x=%x, y=%y)
  %flat = reshape(x=%sum, shape=[rows*n])
  %count = size_value(size=(rows + 1)/2)
  return (%flat, %count))"));
  const auto read = OrThrow(DeserializeModule(OrThrow(SerializeModule(*module))));
  EXPECT_EQ(PrintModule(*read), PrintModule(*module));
  EXPECT_EQ(read->symbols().guards().back().ToString(), "rows == other");
}

TEST(Protobuf, RefusesDamagedFiles) {
  const std::string bytes = Serialized(kText);
  for (size_t length = 0; length < bytes.size(); ++length) {
    EXPECT_EQ(DeserializeModule(bytes.substr(0, length), "m.fritpb").status().message(),
              "m.fritpb: this is not a whole Frit module in protobuf form");
    std::string damaged = bytes;
    damaged[length] ^= 5;
    const auto module = DeserializeModule(damaged, "m.fritpb");
    EXPECT_TRUE(module.ok() ? Verify(**module).ok()
                            : module.status().message().starts_with("m.fritpb: "));
  }
  EXPECT_EQ(DeserializeModule("\x08\x05").status().message(),
            "<bytes>: this is format version 5, and Frit reads 1 to 4");
}

TEST(Protobuf, RefusesTwoGigabytes) {
  Module module;
  const Tensor megabyte({DType::kU8, {1 << 20}});
  for (int count = 0; count < 2048; ++count) Constant(module, megabyte);
  EXPECT_EQ(SerializeModule(module).status().message(),
            "the protobuf form holds less than 2 GB, not 2147483648 bytes");
}

}  // namespace
}  // namespace frit
