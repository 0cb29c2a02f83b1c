#pragma once

#include "absl/status/statusor.h"
#include "frit/passes/optimize.h"

namespace frit::passes {

// The pipeline flags' present values. A flag that was not set takes its value from the environment
// variable FLAGS_<name>.
absl::StatusOr<PipelineOptions> PipelineOptionsFromFlags();

}  // namespace frit::passes
