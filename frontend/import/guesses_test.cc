#include "frit/frontend/import/guesses.h"

#include <memory>

#include "gtest/gtest.h"

namespace frit::frontend {
namespace {

TEST(Guesses, EndIfAnImportIgnoresThem) {
  const std::shared_ptr<Symbols> symbols = Symbols::Create();
  const Size channels = symbols->Add({"channels", 2, 1});
  symbols->Assume({channels, SizeGuard::kAtMost, 5});
  Guesses guesses;
  int revisions = 0;
  while (revisions < 100 && guesses.Revise(*symbols, {"channels"})) ++revisions;
  EXPECT_EQ(guesses.hints().at("channels"), 6);
  EXPECT_LT(revisions, 100);
}

}  // namespace
}  // namespace frit::frontend
