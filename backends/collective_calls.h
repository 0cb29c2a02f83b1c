#pragma once

#include <functional>
#include <string_view>

#include "frit/hlir/backend.h"

namespace frit::backends {

using Action = std::function<void(const runtime::Launch&)>;

// A collective's two halves. The launch's buffers are x and the result.
struct CollectiveCall {
  Action start;
  Action finish;
};

// Gives a target the collectives, under the API `api`, and `run_failure`. `bind` is not called for
// an empty tensor. Returns true.
bool RegisterCollectives(std::string_view target_key, std::string_view api,
                         CollectiveCall (*bind)(const Op& collective));

}  // namespace frit::backends
