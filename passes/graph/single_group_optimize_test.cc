#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "frit/passes/testing/testing.h"

namespace frit::passes {
namespace {

constexpr std::string_view kPass = "SingleGroupOptimizePass";

std::string Graph(std::string_view lines) { return absl::StrCat("graph(%x: f32[3,4]):\n", lines); }

TEST(SingleGroupOptimizePass, MakesAFillOfOneByteAMemset) {
  for (std::string_view fill : {"value=0", "value=-1, dtype=i64", "value=True, dtype=bool"}) {
    ExpectRewrite(kPass,
                  Graph(absl::StrCat("%y = fill_constant(shape=[2], ", fill, ") return (%y)")),
                  Graph(absl::StrCat(
                      R"(%y = custom_call(api="memset", original_op="fill_constant", shape=[2], )",
                      fill, ") return (%y)")));
  }
  for (std::string_view fill : {"value=-0.0", "value=1", "value=1, dtype=i32"}) {
    ExpectNoRewrite(kPass,
                    Graph(absl::StrCat("%y = fill_constant(shape=[2], ", fill, ") return (%y)")));
  }
}

TEST(SingleGroupOptimizePass, ViewsAPieceAndCopiesOneThatIsReturned) {
  ExpectRewrite(kPass, Graph(R"(
      %rows = slice(x=%x, starts=[1, 0], sizes=[2, 4], steps=[1, 1])
      %e = exp(x=%rows)
      %flat = reshape(x=%e, shape=[8])
      %copy = identity(x=%x)
      return (%flat, %copy))"),
                Graph(R"(
      %rows = custom_call(api="view", original_op="slice", x=%x, starts=[1, 0], sizes=[2, 4], steps=[1, 1])
      %e = exp(x=%rows)
      %flat = custom_call(api="view", original_op="reshape", x=%e, shape=[8])
      %copy = custom_call(api="memcpy", original_op="identity", x=%x)
      return (%flat, %copy))"));
}

TEST(SingleGroupOptimizePass, SeesThatAGroupOfViewsIsOnePiece) {
  ExpectRewrite(kPass, Graph(R"(
      %t = transpose(x=%x, axes=[1, 0]) @group(0)
      %deep = reshape(x=%t, shape=[4, 1, 3]) @group(0)
      %column = slice(x=%deep, starts=[1, 0, 2], sizes=[3, 1, 1], steps=[1, 1, 1]) @group(0)
      %y = exp(x=%column) @group(1)
      return (%y))"),
                Graph(R"(
      %flat = custom_call(api="view", original_op="reshape", x=%x, shape=[12]) @group(0)
      %piece = custom_call(api="view", original_op="slice", x=%flat, starts=[9], sizes=[3], steps=[1]) @group(1)
      %column = custom_call(api="view", original_op="reshape", x=%piece, shape=[3, 1, 1]) @group(2)
      %y = exp(x=%column) @group(3)
      return (%y))"));
}

TEST(SingleGroupOptimizePass, LeavesWhatMovesOrComputes) {
  for (std::string_view lines : {
           "%y = transpose(x=%x, axes=[1, 0])",
           "%y = slice(x=%x, starts=[0, 0], sizes=[3, 2], steps=[1, 1])",
           "%y = slice(x=%x, starts=[0, 3], sizes=[1, 4], steps=[1, -1])",
           "%y = broadcast_to(x=%x, shape=[2, 3, 4])",
           "%t = transpose(x=%x, axes=[1, 0]) @group(0) %y = reshape(x=%t, shape=[3, 4]) @group(0)",
           "%r = reshape(x=%x, shape=[12]) @group(0) %y = exp(x=%r) @group(0)",
       }) {
    ExpectNoRewrite(kPass, Graph(absl::StrCat(lines, " return (%y)")));
  }
}

}  // namespace
}  // namespace frit::passes
