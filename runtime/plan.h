#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "frit/ir/tensor/tensor.h"
#include "frit/runtime/kernel.h"

// What an executable is made from: steps, and the memory that each declares it reads and writes.
namespace frit::runtime {

struct Buffer {
  enum Kind : uint8_t {
    // In the arena, for as long as some step needs it.
    kTemporary,
    kInput,
    kOutput,
    kConstant,
    // An assigned parameter: its value in this run, and the one that it will have in the next. A
    // step that updates it in place writes the kState.
    kState,
    kNextState,
  };
  Kind kind = kTemporary;
  int64_t bytes = 0;
  // The position in the plan's inputs, outputs, constants or states.
  int64_t index = 0;
};

// Part or all of a buffer.
struct Range {
  int64_t buffer = 0;
  int64_t offset = 0;
  int64_t bytes = 0;
  bool operator==(const Range&) const = default;
};

struct Step;
using Steps = std::vector<Step>;

struct Step {
  enum Kind : uint8_t {
    kKernel,
    // Runs the first block if the one bool that the step reads is true, and else the second.
    kIf,
    // Runs the first block, then reads one bool, and if that is true runs the second and repeats.
    kLoop,
  };
  Kind kind = kKernel;
  std::string name;
  std::shared_ptr<const Kernel> kernel;
  std::vector<Range> reads;
  std::vector<Range> writes;
  // Empty unless the kernel asks for some.
  Range scratch;
  // One more than the index of the kernel's first message in `Plan::error_messages`.
  uint32_t first_error = 0;
  // False for a kernel that waits for the device. Such a kernel cannot be part of a recording.
  bool is_replayable = true;
  std::vector<Steps> blocks;

  // Set by the executable: the step's number, and its place in a context's table of addresses.
  int64_t index = 0;
  int64_t first_address = 0;

  // For a kernel that writes a state in place although a later step can fail: kernels that put back
  // what it overwrote. They run if the run then fails, unless it had failed by the end of this
  // step.
  Steps undo;
  // Whether the kernel writes nothing while the run's error word is set.
  bool heeds_failure = false;
};

// An input or an output.
struct Port {
  std::string name;
  TensorType type;
  // An output's second name, such as "logits". May be empty.
  std::string key;
};

struct State {
  std::vector<std::string> names;
  Tensor initial_value;
};

// The steps must write all of every output, and of every state's next value.
struct Plan {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Tensor> constants;
  std::vector<State> states;
  std::vector<Buffer> buffers;
  Steps steps;
  std::vector<std::string> error_messages;
  // Each output that is an input with some rows replaced, as a cache is, and that input, by their
  // positions. A caller may pass one tensor as both, and then only those rows are written.
  std::map<int64_t, int64_t> updated_inputs;
};

}  // namespace frit::runtime
