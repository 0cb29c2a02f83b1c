#pragma once

#include <map>
#include <optional>
#include <vector>

#include "frit/hlir/backend.h"
#include "frit/runtime/plan.h"

namespace frit::compiler {

// What the plan does not say about the steps of one block. They are known by their positions.
struct InPlaceFacts {
  struct Undo {
    runtime::Step save;
    runtime::Step restore;
  };
  struct Kernel {
    const hlir::BuiltKernel* built;
    // For a scatter, the place of the operand that it updates.
    std::optional<runtime::Range> scattered_into;
    std::optional<Undo> undo;
  };

  // Copies and control flow have no entry.
  std::map<size_t, Kernel> kernels;
  std::optional<size_t> last_step_to_fail;
  std::optional<size_t> last_loop;
  // True on the host. A device goes on to the end of the run.
  bool failure_stops_run = true;
};

// Has each state's next value written over its present one, where the kernels allow that, no later
// step reads the present one, and a run that fails would still leave the state as it was. Adds the
// steps that this needs for undoing.
void UpdateStatesInPlace(runtime::Plan& plan, const InPlaceFacts& facts);

// Lists in `Plan::updated_inputs` each output that a scatter makes of an input which no later step
// reads.
void FindUpdatedInputs(runtime::Plan& plan, const InPlaceFacts& facts);

// As `UpdateStatesInPlace`, for the values that a loop carries, which need no undoing. `facts` is
// about the steps of `body`. Each entry of `next` that the body no longer writes becomes that of
// `present`.
void CarryInPlace(const runtime::Plan& plan, runtime::Steps& body, const InPlaceFacts& facts,
                  const std::vector<runtime::Range>& present, std::vector<runtime::Range>& next);

}  // namespace frit::compiler
