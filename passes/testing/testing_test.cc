// The helpers that every test of a pass relies on must be able to fail.

#include "frit/passes/testing/testing.h"

#include <gtest/gtest-spi.h>
#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "frit/passes/support.h"

namespace frit::passes {
namespace {

std::string Text(std::string_view ops) {
  return absl::StrCat("graph(%x: f32[4]): ", ops, " return (%y)");
}

std::unique_ptr<Module> ModuleOf(std::string_view ops) { return Parse(Text(ops)); }

constexpr char kExp[] = "%y = exp(x=%x)";
constexpr char kTanh[] = "%y = tanh(x=%x)";
constexpr char kCopy[] = "%y = identity(x=%x)";

std::string Failing(std::string_view message, std::string_view ops = kExp) {
  return absl::StrCat("%no = less_than(x=%x, y=%x) assert(condition=%no, message='", message, "') ",
                      ops);
}

std::string Assigning(std::string_view value) {
  return absl::StrCat("%w = parameter(names=['w'], value=f32[4]{0, 0, 0, 0}) ", kExp,
                      " assign(parameter=%w, value=", value, ")");
}

bool ReplaceExp(Op& op, Rewriter& rewriter) {
  if (!op.Is("exp")) return false;
  Forward(op, {Tanh(op.operand(0))}, rewriter);
  return true;
}

const bool kRegistered = RegisterRule("Wrong", PassKind::kProgram, "Makes exp tanh.", ReplaceExp);

TEST(ExpectSameValues, AcceptsOtherOpsWithTheSameValues) {
  ExpectSameValues(*ModuleOf("%n = negative(x=%x) %y = negative(x=%n)"), *ModuleOf(kCopy));
}

TEST(ExpectSameValues, FailsOnOtherOutputsOrAssignments) {
  EXPECT_NONFATAL_FAILURE(ExpectSameValues(*ModuleOf(kExp), *ModuleOf(kTanh)), "output 0");
  EXPECT_NONFATAL_FAILURE(ExpectSameValues(*ModuleOf(Assigning("%x")), *ModuleOf(Assigning("%y"))),
                          "output 1");
}

TEST(ExpectSameValues, FailsIfEitherOrBothCannotRun) {
  EXPECT_FATAL_FAILURE(ExpectSameValues(*ModuleOf(Failing("bad")), *ModuleOf(kExp)),
                       "the actual module fails");
  EXPECT_FATAL_FAILURE(ExpectSameValues(*ModuleOf(kExp), *ModuleOf(Failing("bad"))),
                       "the expected module fails");
  EXPECT_FATAL_FAILURE(ExpectSameValues(*ModuleOf(Failing("bad")), *ModuleOf(Failing("bad"))),
                       "the expected module fails");
}

TEST(ExpectSameFailure, NeedsBothToFailForTheGivenCause) {
  ExpectSameFailure(*ModuleOf(Failing("bad")), *ModuleOf(Failing("bad")), "bad");
  EXPECT_FATAL_FAILURE(ExpectSameFailure(*ModuleOf(kExp), *ModuleOf(kExp), ""),
                       "the expected module gives OK");
  EXPECT_FATAL_FAILURE(ExpectSameFailure(*ModuleOf(kExp), *ModuleOf(Failing("bad")), "bad"),
                       "the actual module gives OK");
  EXPECT_FATAL_FAILURE(
      ExpectSameFailure(*ModuleOf(Failing("other")), *ModuleOf(Failing("bad")), "bad"),
      "the actual module gives");
}

TEST(ExpectRewrite, FailsOnAWrongPassEvenIfTheTextsAgree) {
  EXPECT_NONFATAL_FAILURE(ExpectRewrite("Wrong", Text(kExp), Text(kTanh)), "output 0");
  EXPECT_FATAL_FAILURE(ExpectRewrite("Wrong", Text(Failing("bad")), Text(Failing("bad", kTanh))),
                       "the expected module fails");
  EXPECT_NONFATAL_FAILURE(ExpectRewrite("Wrong", Text(kTanh), Text(kTanh)),
                          "no change is reported");
}

}  // namespace
}  // namespace frit::passes
