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

// The passes report a change and give `after`, whatever its values are named and its groups are
// numbered, and that computes what `before` does.
void ExpectRewrite(std::string_view passes, std::string_view before, std::string_view after,
                   const PassContext& context = {});
// The passes report no change, and make none.
void ExpectNoRewrite(std::string_view passes, std::string_view text,
                     const PassContext& context = {});

// On seeded inputs, both give the same outputs and assignments, or both fail.
void ExpectSameValues(const Module& actual, const Module& expected);

}  // namespace frit::passes
