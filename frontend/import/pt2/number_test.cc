#include "frit/frontend/import/pt2/number.h"

#include "frit/frontend/import/pt2/expression.h"
#include "gtest/gtest.h"

namespace frit::pt2 {
namespace {

constexpr int64_t kLargest = 24;

Number Evaluated(std::string_view text, const Size& a, const Size& b) {
  return *EvaluateExpression(text, [&](const std::string& name) { return name == "a" ? a : b; });
}

// Checks the result at all the sizes that pass its guards, and counts those.
int CountAdmitted(std::string_view text, int64_t a_hint, int64_t b_hint) {
  const auto symbols = Symbols::Create();
  const Size a = symbols->Add({"a", a_hint, 1});
  const Size result = Evaluated(text, a, symbols->Add({"b", b_hint, 1})).AsSize();
  int count = 0;
  for (int64_t x = 1; x <= kLargest; ++x) {
    for (int64_t y = 1; y <= kLargest; ++y) {
      if (symbols->GuardBrokenBy({x, y})) continue;
      ++count;
      EXPECT_EQ(SizeValues({x, y})(result), Evaluated(text, x, y).Pin().AsInt())
          << text << " at " << x << ", " << y;
    }
  }
  return count;
}

TEST(Number, NeedsNoGuardForArithmeticOrExactRoundTrips) {
  for (const char* text :
       {"(a - 3 * b) // 4", "-a % b", "max(a, b, 5) - min(a, 3)", "abs(a - b)", "a ** 2 >> 1",
        "trunc(float(a) * 2.0)", "floor(a * 0.75)", "ceil(a / 3)", "ceil(a / b)", "round(a / 4)",
        "round((a - b) * 0.5)", "floor((a + 0.5) / 1.5)", "int(a // 2.0)", "floor(-(a / 7))"}) {
    EXPECT_EQ(CountAdmitted(text, 1, 1), kLargest * kLargest) << text;
    EXPECT_EQ(CountAdmitted(text, 10, 7), kLargest * kLargest) << text;
  }
}

TEST(Number, GuardsAConditionWithoutPinning) {
  for (const char* text : {"a > b", "a == 10 or b == 3", "not (a < 5 and b < 5)", "a * b % 5 == 0",
                           "a / b > 1", "a if a * 0.5 >= b else b", "trunc((b - a) / 2)"}) {
    EXPECT_GE(CountAdmitted(text, 10, 7), kLargest) << text;
    EXPECT_GE(CountAdmitted(text, 2, 2), 16) << text;
  }
}

TEST(Number, PinsWhereFloatsRound) {
  for (const char* text : {"int(a * 0.7)", "int(a / 3 * 3)", "int(sqrt(a))", "2 ** a", "a & 6"}) {
    EXPECT_EQ(CountAdmitted(text, 10, 7), kLargest) << text;
  }
}

}  // namespace
}  // namespace frit::pt2
