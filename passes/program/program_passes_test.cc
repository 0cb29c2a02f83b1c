#include <gtest/gtest.h>

#include "frit/passes/optimize.h"
#include "frit/passes/testing/testing.h"

namespace frit::passes {
namespace {

TEST(CastCollapsing, DropsAWideningRoundTrip) {
  ExpectRewrite("CastCollapsing", R"(
      graph(%x: f16[4]):
        %wide = cast(x=%x, dtype=f32)
        %y = cast(x=%wide, dtype=f64)
        return (%y))",
                R"(
      graph(%x: f16[4]):
        %y = cast(x=%x, dtype=f64)
        return (%y))");
}

}  // namespace
}  // namespace frit::passes
