#include "frit/ir/sizes/size.h"

#include <functional>
#include <random>
#include <string>
#include <vector>

#include "frit/ir/error.h"
#include "frit/ir/sizes/internals.h"
#include "frit/ir/sizes/parse.h"
#include "frit/ir/sizes/symbols.h"
#include "gmock/gmock.h"

namespace frit {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

class SizeTest : public ::testing::Test {
 protected:
  std::vector<std::string> Guards() const {
    std::vector<std::string> texts;
    for (const SizeGuard& guard : symbols->guards()) texts.push_back(guard.ToString());
    return texts;
  }

  const std::shared_ptr<Symbols> symbols = Symbols::Create();
  const Size batch = symbols->Add({"batch", 2, 1});
  const Size seq = symbols->Add({"seq", 16, 1});
  const Size other = symbols->Add({"other", 16, 1});
};

TEST_F(SizeTest, ArithmeticIsCanonical) {
  EXPECT_EQ((batch * seq * 384 / (seq * 12)).ToString(), "32*batch");
  EXPECT_EQ(((seq + 1) * (batch + 2) / (seq + 1)).ToString(), "batch + 2");
  const auto halve = [](Size size) { return (size + 2 - 3) / 2 + 1; };
  EXPECT_EQ(halve(halve(halve(seq))).ToString(), "(seq + 7)/8");
  EXPECT_TRUE((seq * 4 % 2).is_static());
  EXPECT_TRUE(Same(seq + (3 - seq % 3) % 3, RoundUp(seq, 3)));
  EXPECT_TRUE(Same(Min(seq, INT64_MAX), seq));
  EXPECT_THAT(Guards(), IsEmpty());
}

TEST_F(SizeTest, RangesDecideWithoutGuards) {
  EXPECT_TRUE(batch * seq >= seq);
  EXPECT_TRUE(2 * (CeilDiv(seq, 2) - 1) < seq);
  EXPECT_TRUE(Min(seq, 512) <= seq);
  EXPECT_FALSE(seq == 0);
  EXPECT_FALSE(Same(seq, other));
  EXPECT_THAT(Guards(), IsEmpty());
}

TEST_F(SizeTest, AComparisonGuardsOnce) {
  EXPECT_TRUE(seq <= 512);
  EXPECT_TRUE(seq < 1000);
  EXPECT_FALSE(batch == 1);
  EXPECT_TRUE(batch > 1);
  EXPECT_THAT(Guards(), ElementsAre("seq <= 512", "batch != 1"));
  EXPECT_EQ(symbols->GuardBrokenBy({2, 600, 1}), "seq is 600, which fails the guard seq <= 512");
  EXPECT_EQ(symbols->GuardBrokenBy({3, 512, 1}), std::nullopt);
}

TEST_F(SizeTest, AnEqualityMakesSizesTheSame) {
  const Size total = batch * other;
  EXPECT_TRUE(total == batch * seq);
  EXPECT_EQ(total.ToString(), "batch*seq");
  EXPECT_EQ(batch.Pin(), 2);
  EXPECT_EQ(total.ToString(), "2*seq");
  EXPECT_EQ(total.AsWritten(), "batch*other");
}

TEST_F(SizeTest, EqualProductsPinNothingIfTheirFactorsAreEqual) {
  const Size rows = symbols->Add({"rows", 2, 1});
  EXPECT_TRUE(batch * seq == other * rows);
  EXPECT_TRUE(Same(batch * seq, other * rows));
  EXPECT_EQ(symbols->GuardBrokenBy({5, 7, 7, 5}), std::nullopt);
  EXPECT_NE(symbols->GuardBrokenBy({5, 7, 7, 4}), std::nullopt);
}

TEST_F(SizeTest, AFactorOfUnknownSignDividesExactly) {
  const Size factor = seq - other / 2;
  EXPECT_TRUE(Same(ExactQuotient(batch * factor * 3, factor).value_or(0), 3 * batch));
  EXPECT_FALSE(ExactQuotient(batch * seq, factor));
  EXPECT_THAT(Guards(), IsEmpty());
}

TEST_F(SizeTest, DivisibilityIsRemembered) {
  EXPECT_TRUE(seq % 8 == 0);
  EXPECT_TRUE(Same((seq + 1) / 2 * 2, seq));
  EXPECT_FALSE(seq.is_static());
  EXPECT_EQ(Guards().size(), 1);
}

TEST_F(SizeTest, AFrozenListTakesNoGuard) {
  SymbolsInternals::Freeze(*symbols);
  EXPECT_TRUE(seq >= 1);
  EXPECT_THROW(seq.Pin(), Error);
}

TEST_F(SizeTest, NamesBecomeIdentifiers) {
  EXPECT_EQ(symbols->Add({"batch size", 1}).ToString(), "batch_size");
  EXPECT_EQ(symbols->Add({"seq", 1}).ToString(), "seq_2");
  EXPECT_EQ(symbols->Add({"inf", 1}).ToString(), "inf_");
}

// The oracle is plain integer arithmetic. Wherever the guards hold, each expression must have its
// value, its text must mean the same, and each comparison must have the answer that it was given.
TEST(RandomSizeTest, AgreesWithIntegersWhereTheGuardsHold) {
  using Formula = std::function<Size(const Sizes&)>;
  std::mt19937 random(1);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  const std::function<Formula(int)> draw = [&](int depth) -> Formula {
    const int choice = depth == 0 ? below(2) : below(9);
    const int number = below(12);
    if (choice == 0) return [=](const Sizes&) { return Size(number - 3); };
    if (choice == 1) return [=](const Sizes& s) { return s[number % 3]; };
    const Formula a = draw(depth - 1);
    const Formula b = draw(depth - 1);
    return [=](const Sizes& s) {
      const Size x = a(s);
      const Size y = b(s);
      const Size results[] = {x + y,
                              x - y,
                              x * y,
                              x / (number % 4 + 1),
                              x % (number + 1),
                              Min(x, y),
                              x / (s[number % 3] + 1)};
      return choice == 7 && number % 2 == 0 ? Max(x, y) : results[choice - 2];
    };
  };
  int num_checked = 0;
  for (int trial = 0; trial < 1500; ++trial) {
    const std::shared_ptr<Symbols> symbols = Symbols::Create();
    Sizes sizes;
    for (const char* name : {"a", "b", "c"}) sizes.push_back(symbols->Add({name, below(6)}));
    std::vector<Formula> formulas;
    Sizes results;
    for (int step = 0; step < 4; ++step) {
      const Formula a = draw(2);
      const Formula b = draw(2);
      const bool tests_equality = below(2) == 0;
      const Formula compare = [=](const Sizes& s) {
        return Size(tests_equality ? a(s) == b(s) : a(s) <= b(s));
      };
      for (const Formula& formula : {a, compare}) {
        results.push_back(formulas.emplace_back(formula)(sizes));
      }
    }
    ASSERT_EQ(symbols->GuardBrokenBy(symbols->hints()), std::nullopt);
    for (int call = 0; call < 30; ++call) {
      const Ints values = {below(7), below(7), below(7)};
      if (symbols->GuardBrokenBy(values)) continue;
      ++num_checked;
      const auto find = [&](std::string_view name) { return Size(values[name[0] - 'a']); };
      for (size_t index = 0; index < formulas.size(); ++index) {
        const int64_t wanted = formulas[index](values).hint();
        const Size& result = results[index];
        ASSERT_EQ(SizeValues(values)(result), wanted) << trial << ": " << result.AsWritten();
        ASSERT_EQ(ParseSize(result.ToString(), find).hint(), wanted) << result.ToString();
        ASSERT_LE(result.least(), wanted) << result.ToString();
        ASSERT_GE(result.most(), wanted) << result.ToString();
      }
    }
  }
  EXPECT_GT(num_checked, 5000);
}

}  // namespace
}  // namespace frit
