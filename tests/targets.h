#pragma once

#include <string>
#include <string_view>

#include "frit/compiler/compile.h"
#include "frit/hlir/backend.h"
#include "frit/ir/error.h"
#include "frit/ir/reference/compare.h"
#include "frit/ir/text/text.h"
#include "gtest/gtest.h"

namespace frit {

inline frontend::Program Parse(std::string_view text) {
  return frontend::Program(OrThrow(ParseModule(text)));
}

inline void ExpectError(const absl::Status& status, std::string_view part) {
  EXPECT_NE(status.message().find(part), std::string_view::npos)
      << "expected an error with \"" << part << "\", and got " << status;
}

// A test that runs once for each target that its binary links.
class TargetTest : public testing::TestWithParam<std::string> {
 protected:
  static std::shared_ptr<const runtime::Executable> CompileText(std::string_view text) {
    return OrThrow(Compile(Parse(text), {.target = {GetParam()}}));
  }
  static std::unique_ptr<runtime::Context> NewContext(std::string_view text) {
    return OrThrow(runtime::Context::Create(CompileText(text)));
  }
};

inline auto EveryTarget() { return testing::ValuesIn(hlir::TargetKeys()); }
inline std::string TargetName(const testing::TestParamInfo<std::string>& info) {
  return info.param;
}

}  // namespace frit
