#pragma once

#include "absl/status/statusor.h"
#include "frit/passes/optimize.h"

namespace frit::passes {

// The pipeline flags' present values. One that was not set takes the environment's FLAGS_<name>.
absl::StatusOr<PipelineOptions> PipelineOptionsFromFlags();

}  // namespace frit::passes
