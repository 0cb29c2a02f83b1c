#include "frit/frontend/import/pt2/expression.h"

#include "absl/strings/match.h"
#include "frit/ir/error.h"
#include "gtest/gtest.h"

namespace frit::pt2 {
namespace {

std::optional<Scalar> Evaluated(std::string_view text) {
  const auto number =
      EvaluateExpression(text, [](const std::string& name) -> std::optional<Number> {
        if (name == "s0" || name == "batch_ids_0_size_1") return Size(7);
        return std::nullopt;
      });
  return number ? std::optional(number->Pin()) : std::nullopt;
}

TEST(Expression, HasPythonsMeaning) {
  const std::pair<std::string_view, Scalar> cases[] = {
      {"FloorDiv(Add(Mul(Integer(3), Symbol('s0', positive=True)), Integer(-1)), Integer(8))", 2},
      {"FloorDiv(Mul(Integer(-1), Symbol('s0')), Integer(2))", -4},
      {"PythonMod(Integer(-1), Symbol('s0'))", 6},
      {"Max(Integer(1), Symbol('s0'), Integer(3))", 7},
      {"CeilToInt(IntTrueDiv(Symbol('s0'), Integer(2)))", 4},
      {"FloatPow(ToFloat(Integer(4)), Float('-0.5', precision=53))", 0.5},
      {"Piecewise(ExprCondPair(Integer(1), false), ExprCondPair(Integer(2), true))", 2},
      {"2*s0 + 1", 15},
      {"10 - 3 - 2 * 2", 3},
      {"-2**3**2 // 100", -6},
      {"1.5e-1 * 0 + 2.5", 2.5},
      {"(L['batch']['ids'][0].size()[1] % 2) == 1 and not s0 <= 3", true},
      {"max(5, math.floor(s0 / 2)) if s0 != 7 else 1 << 4", 16},
      {"9007199254740993 == 9007199254740992", false},
  };
  for (const auto& [text, value] : cases) EXPECT_TRUE(Evaluated(text) == value) << text;
}

TEST(Expression, GivesNothingForAnUnboundSymbol) {
  EXPECT_FALSE(Evaluated("Add(Symbol('u0', integer=True), Symbol('s0'))").has_value());
}

TEST(Expression, NamesTheCauseOfAFailure) {
  const std::pair<std::string, std::string_view> cases[] = {
      {"s0 // 0", "division by zero"},
      {"s0 ** 1000000000000", "overflows"},
      {"(-9223372036854775807 - 1) // -1", "overflows"},
      {"Gamma(s0)", "Gamma"},
      {"Add(s0", "expected ')'"},
      {"s0 s0", "unexpected text"},
      {"", "expected a name"},
      {std::string(100000, '('), "nests deeper"},
  };
  for (const auto& entry : cases) {
    const absl::Status status = Guard([&] { Evaluated(entry.first); });
    EXPECT_TRUE(absl::StrContains(status.message(), entry.second)) << status;
  }
}

}  // namespace
}  // namespace frit::pt2
