#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "frit/passes/pass.h"

// GoogleTest expectations for passes, written as text IR. Where a function takes `passes`, that is
// one name or several with commas between them.
namespace frit::passes {

// Throws if the text is wrong.
std::unique_ptr<Module> Parse(std::string_view text);

// The passes must report a change and turn `before` into `after`, apart from the names of values
// and the numbers of groups. The result must also pass `ExpectSameValues` against `before`.
void ExpectRewrite(std::string_view passes, std::string_view before, std::string_view after,
                   const PassContext& context = {});
// Like `ExpectRewrite` for a program that cannot run, so with `ExpectSameFailure`.
void ExpectRewriteThatStillFails(std::string_view passes, std::string_view before,
                                 std::string_view after, std::string_view cause);
// The passes must report no change, and make none.
void ExpectNoRewrite(std::string_view passes, std::string_view text,
                     const PassContext& context = {});
// For a module with symbols. The passes must add no guard, and must rewrite it as they do its copy
// with plain sizes, even if the first call's sizes are all equal or all 1. The result must also
// pass `ExpectSameValues`.
void ExpectRewriteAsForPlainSizes(std::string_view passes, std::string_view text,
                                  const PassContext& context = {});

// On seeded inputs, both modules must run, and give the same outputs and assignments. With symbols,
// that is at the hints and at each of three other shapes that `expected` admits.
void ExpectSameValues(const Module& actual, const Module& expected);
// On seeded inputs, both modules must fail with the same code, and with `cause` in the message.
void ExpectSameFailure(const Module& actual, const Module& expected, std::string_view cause);

}  // namespace frit::passes
