#include "frit/frontend/quantized/ops.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "frit/ir/error.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/ir/text/text.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace frit::frontend {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

absl::StatusOr<std::unique_ptr<Module>> Parsed(std::string_view ops) {
  return ParseModule(absl::StrCat("graph():\n", ops, "\nreturn (%y)"));
}

Floats ValuesOf(std::string_view ops) { return Evaluate(*OrThrow(Parsed(ops)), {})[0].ToDoubles(); }

TEST(Quantize, RoundsTiesToEvenBeforeItAddsTheZeroAndSaturates) {
  constexpr std::string_view kOperands = R"(%x = constant(value=f32[5]{1, 3, 5, -1000, 1000})
      %s = constant(value=f32[]{2}) %z = constant(value=i8[]{1}) )";
  EXPECT_THAT(ValuesOf(absl::StrCat(kOperands, "%y = quantize(x=%x, scale=%s, zero=%z)")),
              ElementsAre(1, 3, 3, -128, 127));
  EXPECT_THAT(ValuesOf(absl::StrCat(kOperands, "%y = quantize(x=%x, scale=%s, zero=%z, bits=4)")),
              ElementsAre(1, 3, 3, -8, 7));
}

TEST(Dequantize, DoesNotWrap) {
  EXPECT_THAT(ValuesOf(R"(%x = constant(value=u8[2]{0, 255}) %s = constant(value=f32[]{0.5})
      %z = constant(value=u8[]{200}) %y = dequantize(x=%x, scale=%s, zero=%z))"),
              ElementsAre(-100, 27.5));
}

TEST(DequantizeGroups, ReadsTheLowHalfFirstAndTakesAShortLastGroup) {
  EXPECT_THAT(
      ValuesOf(R"(%c = constant(value=u8[1,3]{240, 137, 1}) %s = constant(value=f32[1,2]{1, 10})
      %y = dequantize_groups(codes=%c, scales=%s, bits=4, group_size=4))"),
      ElementsAre(-8, 7, 1, 0, -70, -80));
}

TEST(RoundBlocks, ARotationKeepsWhatALargeNumberWouldRoundAway) {
  const auto error = [](std::string_view rotated) {
    std::string numbers = "100";
    for (int index = 1; index < kBlockSize; ++index)
      absl::StrAppend(&numbers, ", ", index % 3 * 0.19);
    const Floats errors = ValuesOf(absl::StrCat(
        "%x = constant(value=f32[1,32]{", numbers, "}) %r = round_blocks(x=%x, rotated=", rotated,
        ") %d = subtract(x=%r, y=%x) %e = elementwise_mul(x=%d, y=%d) %y = reduce_sum(x=%e, "
        "axes=[0,1])"));
    return std::sqrt(errors[0]);
  };
  EXPECT_GT(error("False"), 1);
  EXPECT_LT(error("True"), 0.4);
}

TEST(IntegerMatmul, IsExactPastTheDigitsOfAFloat) {
  EXPECT_THAT(ValuesOf(R"(%x = fill_constant(shape=[1,1001], value=255, dtype=u8)
      %w = fill_constant(shape=[1001,1], value=127, dtype=i8) %y = integer_matmul(x=%x, y=%w))"),
              ElementsAre(1001 * 255 * 127));
}

TEST(IntegerConv2d, PaddingTakesNoPart) {
  EXPECT_THAT(
      ValuesOf(
          R"(%x = constant(value=u8[1,1,1,2]{10, 20}) %z = constant(value=u8[]{7}) %w = constant(value=i8[1,1,1,2]{1, 2})
      %y = integer_conv2d(x=%x, weight=%w, x_zero=%z, pad_before=[0,1]))"),
      ElementsAre(6, 29));
}

TEST(QuantizedOps, RefuseOperandsThatDoNotFit) {
  for (const char* call :
       {"dequantize_groups(codes=%c, scales=%f)", "dequantize_groups(codes=%c, scales=%s, bits=3)",
        "dequantize_groups(codes=%c, scales=%s, group_size=0)", "round_blocks(x=%f)",
        "integer_matmul(x=%f, y=%c)", "quantize(x=%f, scale=%s, zero=%s)"}) {
    const std::string_view text = call;
    const auto module = Parsed(absl::StrCat(R"(%c = fill_constant(shape=[2,32], value=1, dtype=u8)
        %f = fill_constant(shape=[2,2], value=1, dtype=f32) %s = fill_constant(shape=[2,1], value=1, dtype=f32) %y = )",
                                            call));
    EXPECT_THAT(module.status().message(), HasSubstr(text.substr(0, text.find('('))));
  }
}

}  // namespace
}  // namespace frit::frontend
