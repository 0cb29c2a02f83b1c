// Checks that each example in docs/passes.md shows what its pass does.

#include <gtest/gtest.h>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "frit/ir/error.h"
#include "frit/ir/io/files.h"
#include "frit/passes/optimize.h"
#include "frit/passes/testing/testing.h"

namespace frit::passes {
namespace {

std::string Read(const std::string& path) {
  return std::string(OrThrow(MappedFile::Open(path)).contents());
}

// Writes ones for the elements of each constant that the page leaves out.
void FillElisions(std::string& example) {
  for (size_t end; (end = example.find("]{...}")) != std::string::npos;) {
    const size_t start = example.rfind('[', end) + 1;
    size_t count = 1;
    for (std::string_view size : absl::StrSplit(example.substr(start, end - start), ',')) {
      count *= std::stoul(std::string(size));
    }
    example.replace(end + 2, 3, absl::StrJoin(Strings(count, "1"), ","));
  }
}

Strings ExamplesIn(std::string_view markdown) {
  Strings examples = absl::StrSplit(markdown, "```frit\n");
  examples.erase(examples.begin());
  for (std::string& example : examples) {
    example.resize(example.find("```"));
    FillElisions(example);
  }
  return examples;
}

TEST(PassReference, ShowsWhatEveryPassDoes) {
  const std::string page = Read("docs/passes.md");
  const Strings sections = absl::StrSplit(page.substr(page.find("\n## Reference")), "\n### ");
  Strings documented;
  for (auto section = sections.begin() + 1; section != sections.end(); ++section) {
    const std::string& name = documented.emplace_back(section->substr(0, section->find('\n')));
    const Strings examples = ExamplesIn(*section);
    ASSERT_EQ(examples.size(), 2u) << name << " needs a before and an after";
    name == "EmptyPass" ? ExpectNoRewrite(name, examples[0])
                        : ExpectRewrite(name, examples[0], examples[1]);
  }
  Strings registered;
  // These need options, and //tests/python:quantization_test runs them.
  for (const Pass* pass : AllPasses()) {
    if (!pass->name.starts_with("Quantize")) registered.push_back(pass->name);
  }
  EXPECT_EQ(documented, registered);
}

}  // namespace
}  // namespace frit::passes
